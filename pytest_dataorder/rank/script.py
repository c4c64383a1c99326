"""`Script`: a launch line, and how to restart it. Test modules import this, so it stays light."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError
from ..records import launch_command
from ..records.launch_command import LaunchCommand
from .job import Job, current_job
from .placeholders import filled, named_in

Words = str | Sequence["str | os.PathLike[str]"]


class Script:
    """A launch line. On a restart `resume` is added to it, or `restart` takes its place."""

    def __init__(
        self, command: Words, *, resume: Words = (), restart: Words = (), cwd: str | os.PathLike[str] | None = None
    ) -> None:
        self.command, self.resume = _words("the command", command), _words("resume", resume)
        self.restart = _words("restart", restart)
        if not isinstance(cwd, str | os.PathLike | None):
            raise UsageError(f"cwd takes a path, not {cwd!r}")
        self.cwd = None if cwd is None else os.fspath(cwd)
        self._validate()

    def __repr__(self) -> str:
        return f"Script({shlex.join(self.command)!r})"

    @property
    def lines(self) -> list[LaunchCommand]:
        """That of a first start, and any other; still with their placeholders."""
        return [launch_command.read(words) for words in (self.command, self.restart) if words]

    @property
    def name(self) -> str:
        """Of what it runs: `job.sh`, and not `bash`."""
        line = self.lines[0]
        if line.module or (line.program and not line.is_bare):
            return line.module or line.program[0]
        files = (word for word in line.words[:4] if word.endswith((".py", ".sh")) or os.path.isfile(word))
        return next(files, line.words[0])

    @property
    def ranks(self) -> int | None:
        """None leaves it to the test. A command that starts its own ranks is tried with one."""
        line = self.lines[0]
        is_a_program = line.is_bare and (line.words[0].endswith(".sh") or shutil.which(line.words[0]))
        return 1 if is_a_program and not line.words[0].endswith(".py") else line.ranks

    def as_factory(self, job: Job) -> Script:
        return self

    def namesake(self) -> Path:
        """The path beside which its lock lies, if no test holds it."""
        return Path(self.name + ".py" * bool(self.lines[0].module)).absolute()

    def words_for(self, job: Job) -> tuple[list[str], tuple[str, ...]]:
        """This run's line, and those of its words that a first start does not have."""
        words = (self.restart or self.command + self.resume) if job.resume_from else self.command
        line = [filled(word, job) for word in words]
        return line, tuple(word for word, given in zip(line, words, strict=True) if given not in self.command)

    def working_folder(self, job: Job) -> Path:
        folder = Path(filled(self.cwd or ".", job)).absolute()
        if folder.is_relative_to(job.dir):
            folder.mkdir(parents=True, exist_ok=True)
        if not folder.is_dir():
            raise UsageError(f"cwd names {folder}, which is no folder")
        return folder

    def _validate(self) -> None:
        if self.resume and self.restart:
            raise UsageError("give either resume= to add words to the command, or restart= to replace it")
        for line in self.lines if self.command else [launch_command.read(())]:
            _refuse_unfit(line)
        if name := next((name for name in named_in([*self.command, self.cwd or ""]) if ":" in name), None):
            raise UsageError(f"{{{name}}} belongs in resume= or restart=, since a first run has no checkpoint")
        for name in named_in([*self.resume, *self.restart]):
            kind, has_pattern, pattern = name.partition(":")
            if has_pattern and (not pattern or pattern.startswith("/")):
                raise UsageError(f"{{{name}}} needs a pattern within {{dir}}, such as {{{kind}:checkpoint-*}}")
        for what, words in (("the command", self.command), ("restart=", self.restart or self.command)):
            if not _leads_to_the_folder([*words, self.cwd or ""]):
                raise UsageError(
                    f"{what} has no {{dir}}, so the script would write over its real output: "
                    "pass {dir} as its output folder, or as cwd= if it saves into its working folder"
                )


def _refuse_unfit(line: LaunchCommand) -> None:
    if line.words in ((), ("-m",)) or line.program == ("-m",):
        raise UsageError("the command names no script: give a launch line, a file, or -m and a module")
    first = line.words[0]
    if first.startswith("-") and first != "-m":
        raise UsageError(f"the command starts with {first!r}: begin with the program, or -m and its module")
    if os.path.basename(first) in launch_command.ELSEWHERE:
        raise UsageError(launch_command.about_elsewhere(os.path.basename(first)))


def _leads_to_the_folder(words: list[str]) -> bool:
    job = current_job()
    is_named = any(name == "dir" or name.startswith("latest:") for name in named_in(words))
    return is_named or (job is not None and str(job.dir) in " ".join(words))


def _words(what: str, given: Words) -> tuple[str, ...]:
    if isinstance(given, str):
        try:
            return tuple(shlex.split(given.replace("\r\n", "\n").replace("\\\n", "")))  # as pasted, over several lines
        except ValueError as error:
            raise UsageError(f"{what} cannot be split into words: {str(error).lower()} in {given!r}") from None
    if given is None:
        return ()
    if not isinstance(given, list | tuple) or not all(isinstance(w, str | os.PathLike | int | float) for w in given):
        raise UsageError(f"{what} is a string or a list of words, not {given!r}")
    return tuple(map(str, given))
