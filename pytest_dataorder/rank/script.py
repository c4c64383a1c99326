"""`Script`: a training program and its arguments. Test modules import this, so it stays light."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import UsageError
from .job import Job, current_job

Words = str | Sequence["str | os.PathLike[str]"]

_PLACEHOLDER = re.compile(r"(?<!\$)\{(dir|seed|workers|epochs|steps|ranks|latest:[^{}]*)\}")  # ${seed} is Hydra's
_LAUNCHER = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed")


class NoMatch(Exception):
    """A `{latest:GLOB}` found nothing."""


class Script:
    """A training script, as it would follow `python` or `torchrun`. `resume` is added to it on a restart."""

    def __init__(self, command: Words, *, resume: Words = (), cwd: str | os.PathLike[str] | None = None) -> None:
        self.command, self.resume = _words("the command", command), _words("resume", resume)
        if not isinstance(cwd, str | os.PathLike | None):
            raise UsageError(f"cwd takes a path, not {cwd!r}")
        self.cwd = None if cwd is None else os.fspath(cwd)
        self._validate()

    def __repr__(self) -> str:
        return f"Script({shlex.join(self.command)!r})"

    @property
    def module(self) -> str | None:
        return self.command[1] if self.command[0] == "-m" else None

    def as_factory(self, job: Job) -> Script:
        return self

    def namesake(self) -> Path:
        """The path beside which its lock lies, if no test holds it."""
        return Path(f"{self.module}.py" if self.module else self.command[0]).absolute()

    def file(self, folders: Iterable[Path]) -> Path:
        """Looks in these folders, and then in `cwd`."""
        places = [folder / self.command[0] for folder in (*folders, *map(Path, filter(None, [self.cwd])))]
        if found := next((path for path in places if path.is_file() or (path / "__main__.py").is_file()), None):
            return found.absolute()
        raise UsageError(f"there is no script {places[0].absolute()}")

    def arguments(self, job: Job) -> list[str]:
        words = [*self.command[2 if self.module else 1 :], *(self.resume if job.resume_from else ())]
        return [_filled(word, job) for word in words]

    def working_folder(self, job: Job) -> Path:
        folder = Path(_filled(self.cwd or ".", job)).absolute()
        if folder.is_relative_to(job.dir):
            folder.mkdir(parents=True, exist_ok=True)
        if not folder.is_dir():
            raise UsageError(f"cwd names {folder}, which is no folder")
        return folder

    def _validate(self) -> None:
        if self.command in ((), ("-m",)):
            raise UsageError("the command names no script: give a file, or -m and a module")
        first = self.command[0]
        if _LAUNCHER.fullmatch(os.path.basename(first)) or (first.startswith("-") and first != "-m"):
            raise UsageError(f"the command starts with {first!r}: begin with the script's file, or -m and its module")
        if first.endswith(".sh"):
            raise UsageError(f"{first} is a shell script: give the Python file that it runs, with its arguments")
        always, job = " ".join([*self.command, self.cwd or ""]), current_job()
        found = _PLACEHOLDER.findall(always)
        if any(name.startswith("latest:") for name in found):
            raise UsageError("{latest:...} belongs in resume, since a first run has no checkpoint")
        for name in _PLACEHOLDER.findall(" ".join(self.resume)):
            if name == "latest:" or name.startswith("latest:/"):
                raise UsageError(f"{{{name}}} needs a pattern within {{dir}}, such as {{latest:checkpoint-*}}")
        if "dir" not in found and not (job and str(job.dir) in always):
            raise UsageError(
                "the command has no {dir}, so the script would write over its real output: "
                "pass {dir} as its output folder, or as cwd if it saves into its working folder"
            )


def _words(what: str, given: Words) -> tuple[str, ...]:
    if isinstance(given, str):
        try:
            return tuple(shlex.split(given))
        except ValueError as error:
            raise UsageError(f"{what} cannot be split into words: {str(error).lower()} in {given!r}") from None
    if given is None:
        return ()
    if not isinstance(given, list | tuple) or not all(isinstance(w, str | os.PathLike | int | float) for w in given):
        raise UsageError(f"{what} is a string or a list of words, not {given!r}")
    return tuple(map(str, given))


def _filled(word: str, job: Job) -> str:
    def value(found: re.Match[str]) -> str:
        name, _, pattern = found[1].partition(":")
        if name == "steps" and job.steps is None:
            raise UsageError("{steps} has no value: set steps=")
        return str(_latest(job.dir, pattern) if pattern else getattr(job, "world_size" if name == "ranks" else name))

    return _PLACEHOLDER.sub(value, word)


def _latest(folder: Path, pattern: str) -> Path:
    # Saves can follow each other within one tick of the file system's clock; then step-10 comes after step-9.
    def age(path: Path) -> tuple[int, list[int], str]:
        modified = max(each.lstat().st_mtime_ns for each in (path, *path.rglob("*")))
        return modified, [int(number) for number in re.findall(r"\d+", str(path))], str(path)

    if found := max(folder.glob(pattern), key=age, default=None):
        return found
    raise NoMatch(pattern)
