"""The placeholders in a script's command, and their values in a run."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import UsageError
from .job import Job

# ${seed} is Hydra's, or the shell's.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(dir|seed|workers|epochs|steps|ranks|(?:latest|number):[^{}]*)\}")
_WILDCARD = re.compile(r"[*?]|\[.+?\]")


class NoMatch(Exception):
    """A placeholder's pattern found nothing."""


def named_in(words: Iterable[str]) -> list[str]:
    return _PLACEHOLDER.findall(" ".join(words))


def filled(word: str, job: Job) -> str:
    def value(found: re.Match[str]) -> str:
        name, _, pattern = found[1].partition(":")
        if name == "steps" and job.steps is None:
            raise UsageError("{steps} has no value: set steps=")
        if not pattern:
            return str(getattr(job, "world_size" if name == "ranks" else name))
        if (match := (_latest if name == "latest" else _highest_number)(job.dir, pattern)) is None:
            raise NoMatch(found[0])
        return str(match)

    return _PLACEHOLDER.sub(value, word)


def _latest(folder: Path, pattern: str) -> Path | None:
    # Saves can follow each other within one tick of the file system's clock; then step-10 comes after step-9.
    def age(path: Path) -> tuple[int, list[int], str]:
        modified = max(each.lstat().st_mtime_ns for each in (path, *path.rglob("*")))
        return modified, _numbers_in(str(path)), str(path)

    return max(folder.glob(pattern), key=age, default=None)


def _highest_number(folder: Path, pattern: str) -> int | None:
    """Only what the wildcards match counts, so `run7/step-*.fp16` has one number."""
    numbers = []
    for path in folder.glob(pattern):
        name = str(path.relative_to(folder))
        for literal in filter(None, _WILDCARD.split(pattern)):
            name = name.replace(literal, " ", 1)
        numbers += _numbers_in(name)
    return max(numbers, default=None)


def _numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
