"""Finds and fills in the placeholders in a script's command, such as `{dir}` and `{latest:step-*}`.

`Script` uses this to validate a command, and to build the command of each run.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import UsageError
from .job import Job

# `${seed}` is left alone, since it belongs to Hydra or the shell.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(dir|seed|workers|epochs|steps|ranks|(?:latest|number):[^{}]*)\}")
_WILDCARD = re.compile(r"[*?]|\[.+?\]")


class NoMatch(Exception):
    """No file matches the pattern of a `{latest:...}` or `{number:...}` placeholder."""


def named_in(words: Iterable[str]) -> list[str]:
    """Returns the placeholders in these words, without their braces."""
    return _PLACEHOLDER.findall(" ".join(words))


def filled(word: str, job: Job) -> str:
    """Returns `word` with each placeholder replaced by its value in this run."""

    def value(placeholder: re.Match[str]) -> str:
        name, _, pattern = placeholder[1].partition(":")
        if name == "steps" and job.steps is None:
            raise UsageError("{steps} has no value: set steps=")
        if not pattern:
            return str(getattr(job, "world_size" if name == "ranks" else name))
        search = _latest if name == "latest" else _highest_number
        match = search(job.dir, pattern)
        if match is None:
            raise NoMatch(placeholder[0])
        return str(match)

    return _PLACEHOLDER.sub(value, word)


def _latest(folder: Path, pattern: str) -> Path | None:
    """Returns the match that was modified last. A folder is as new as the newest thing in it."""

    # Saves can follow each other within one tick of the file system's clock; then step-10 comes after step-9.
    def age(path: Path) -> tuple[int, list[int], str]:
        modified = max(entry.lstat().st_mtime_ns for entry in (path, *path.rglob("*")))
        return modified, _numbers_in(str(path)), str(path)

    return max(folder.glob(pattern), key=age, default=None)


def _highest_number(folder: Path, pattern: str) -> int | None:
    """Returns the highest number in the paths that match `pattern`.

    Only what the wildcards match counts, so `run7/step-*.fp16` has one number in each path.
    """
    numbers = []
    for path in folder.glob(pattern):
        name = str(path.relative_to(folder))
        for literal in filter(None, _WILDCARD.split(pattern)):
            name = name.replace(literal, " ", 1)
        numbers += _numbers_in(name)
    return max(numbers, default=None)


def _numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
