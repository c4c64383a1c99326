"""`Script`, the user's description of a training command and of how to restart it.

The command holds placeholders, such as `{dir}` and `{latest:step-*}`, which are filled in for each run.
`drivers.script` runs it. Test modules import this module, so it stays light.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from ..disk.layers import is_whiteout
from ..disk.saves import as_the_job_sees, checkpoint_folders
from ..errors import UsageError
from ..records import launch_command
from ..records.launch_command import LaunchCommand
from ..records.sandbox import REMOVED
from . import launchers
from .job import Job, current_job

Words = str | Sequence["str | os.PathLike[str]"]

# `${seed}` is left alone, since it belongs to Hydra or the shell.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(dir|seed|workers|epochs|steps|ranks|(?:latest|number):[^{}]*)\}")
_WILDCARD = re.compile(r"[*?]|\[.+?\]")


class Script:
    """A command that starts training. On a restart, `resume` is added to it, or `restart` takes its place.

    Each of the three is a string or a list of words. They and `cwd` may hold placeholders, such as `{dir}`.
    """

    def __init__(
        self, command: Words, *, resume: Words = (), restart: Words = (), cwd: str | os.PathLike[str] | None = None
    ) -> None:
        self.command = _words("the command", command)
        self.resume = _words("resume", resume)
        self.restart = _words("restart", restart)
        if not isinstance(cwd, str | os.PathLike | None):
            raise UsageError(f"cwd takes a path, not {cwd!r}")
        self.cwd = None if cwd is None else os.fspath(cwd)
        self._validate()

    def __repr__(self) -> str:
        return f"Script({shlex.join(self.command)!r})"

    @property
    def lines(self) -> list[LaunchCommand]:
        """The first command, and the `restart` command if there is one, as far as we can read them ourselves."""
        return [launch_command.read(words) for words in (self.command, self.restart) if words]

    @cached_property
    def first_command(self) -> LaunchCommand:
        """The first command as its launcher reads it. Placeholders are not filled in."""
        return launchers.resolve(self.command, self.cwd or ".")

    @property
    def has_an_output_folder(self) -> bool:
        """True if the command names the run's output folder. Otherwise the job saves where it always does."""
        return _leads_to_the_folder([*self.command, self.cwd or ""])

    @property
    def name(self) -> str:
        """The name of the script or module that the command runs: `job.sh`, and not `bash`."""
        line = self.first_command
        if line.module or (line.program and not line.is_bare):
            return line.module or line.program[0]
        files = (word for word in line.words[:4] if word.endswith((".py", ".sh")) or os.path.isfile(word))
        return next(files, line.words[0])

    @property
    def ranks(self) -> int | None:
        """The number of ranks that the command implies, or None to leave that to the test.

        A command that starts its own ranks is first tried with one.
        """
        line = self.first_command
        is_a_program = line.is_bare and (line.words[0].endswith(".sh") or shutil.which(line.words[0]))
        return 1 if is_a_program and not line.words[0].endswith(".py") else line.ranks

    def as_factory(self, job: Job) -> Script:
        """Serves as the factory when a test passes the script itself."""
        return self

    def script_path(self) -> Path:
        """Returns the script's path, beside which its lock file lies if no test holds the lock."""
        file_name = self.name + ".py" if self.first_command.module else self.name
        return Path(file_name).absolute()

    def words_for(self, job: Job) -> tuple[list[str], tuple[str, ...]]:
        """Returns this run's command with its placeholders filled in, and its words that a first start lacks."""
        words = self.command
        if job.resume_from:
            words = self.restart or self.command + self.resume
        command = [filled(word, job) for word in words]
        added = tuple(word for word, unfilled in zip(command, words, strict=True) if unfilled not in self.command)
        return command, added

    def working_folder(self, job: Job) -> Path:
        """Returns the folder in which to run the command, and creates it if it lies within `job.dir`."""
        folder = Path(filled(self.cwd or ".", job)).absolute()
        if folder.is_relative_to(job.dir):
            folder.mkdir(parents=True, exist_ok=True)
        if not folder.is_dir():
            raise UsageError(f"cwd names {folder}, which is no folder")
        return folder

    def _validate(self) -> None:
        if self.resume and self.restart:
            raise UsageError("give either resume= to add words to the command, or restart= to replace it")
        lines = self.lines if self.command else [launch_command.read(())]
        for line in lines:
            _refuse_unfit(line)
        for name in _named_in([*self.command, self.cwd or ""]):
            if ":" in name:
                raise UsageError(f"{{{name}}} belongs in resume= or restart=, since a first run has no checkpoint")
        for name in _named_in([*self.resume, *self.restart]):
            kind, has_pattern, pattern = name.partition(":")
            if has_pattern and (not pattern or pattern.startswith("/")):
                raise UsageError(
                    f"{{{name}}} needs a pattern within the folder that the job saves to, such as "
                    f"{{{kind}:checkpoint-*}}"
                )
        if self.restart and self.has_an_output_folder and not _leads_to_the_folder([*self.restart, self.cwd or ""]):
            raise UsageError("restart= has no {dir}, so it would not find what the command saved there")


def _refuse_unfit(line: LaunchCommand) -> None:
    """Raises `UsageError` if the command names no program, or would start work elsewhere, as `sbatch` does."""
    if line.words in ((), ("-m",)) or line.program == ("-m",):
        raise UsageError("the command names no script: give a launch command, a file, or -m and a module")
    first = line.words[0]
    if first.startswith("-") and first != "-m":
        raise UsageError(f"the command starts with {first!r}: begin with the program, or -m and its module")
    if os.path.basename(first) in launch_command.ELSEWHERE:
        raise UsageError(launch_command.about_elsewhere(os.path.basename(first)))


def _leads_to_the_folder(words: list[str]) -> bool:
    """True if the words point the script at the run's output folder, by a placeholder or by its path."""
    job = current_job()
    is_named = any(name == "dir" or name.startswith("latest:") for name in _named_in(words))
    return is_named or (job is not None and str(job.dir) in " ".join(words))


def _words(what: str, given: Words) -> tuple[str, ...]:
    """Turns a string or a list into a command's words. `what` names the argument in error messages."""
    if isinstance(given, str):
        try:
            return tuple(shlex.split(given.replace("\r\n", "\n").replace("\\\n", "")))  # as pasted, over several lines
        except ValueError as error:
            raise UsageError(f"{what} cannot be split into words: {str(error).lower()} in {given!r}") from None
    if given is None:
        return ()
    word_types = (str, os.PathLike, int, float)
    if not isinstance(given, list | tuple) or not all(isinstance(word, word_types) for word in given):
        raise UsageError(f"{what} is a string or a list of words, not {given!r}")
    return tuple(map(str, given))


class NoMatch(Exception):
    """No file matches the pattern of a `{latest:...}` or `{number:...}` placeholder."""


def _named_in(words: Iterable[str]) -> list[str]:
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
        for folder in checkpoint_folders(job.dir, pattern):
            match = search(folder, pattern)
            if match is not None:
                return as_the_job_sees(str(match), job.dir.parent)
        raise NoMatch(placeholder[0])

    return _PLACEHOLDER.sub(value, word)


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Leaves out the marks that the sandbox keeps for files which the job cannot see."""
    return [path for path in folder.glob(pattern) if not is_whiteout(path.lstat()) and REMOVED not in path.parts]


def _latest(folder: Path, pattern: str) -> Path | None:
    """Returns the match that was modified last. A folder is as new as the newest thing in it."""

    # Saves can follow each other within one tick of the file system's clock; then step-10 comes after step-9.
    def age(path: Path) -> tuple[int, list[int], str]:
        modified = max(entry.lstat().st_mtime_ns for entry in (path, *path.rglob("*")))
        return modified, _numbers_in(str(path)), str(path)

    return max(_matches(folder, pattern), key=age, default=None)


def _highest_number(folder: Path, pattern: str) -> int | None:
    """Returns the highest number in the paths that match `pattern`.

    Only what the wildcards match counts, so `run7/step-*.fp16` has one number in each path.
    """
    numbers = []
    for path in _matches(folder, pattern):
        name = str(path.relative_to(folder))
        for literal in filter(None, _WILDCARD.split(pattern)):
            name = name.replace(literal, " ", 1)
        numbers += _numbers_in(name)
    return max(numbers, default=None)


def _numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
