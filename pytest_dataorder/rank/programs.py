"""Finds the file or program that a script's command runs.

The script driver uses the answer to decide whether it can run the script inside the rank. The CLI uses it too.
"""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..records.launch_command import LaunchCommand


class Program(NamedTuple):
    """How to run a command."""

    command: list[str]  # the arguments that run it as a subprocess
    file: Path | None = None  # the script, if this Python can also run it in its own process


def search_path() -> str:
    """Returns PATH with this environment's programs first, whether or not the environment is activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def find(line: LaunchCommand, folders: Sequence[Path]) -> Program:
    """Looks for the command's program in `folders`, and then, if no launcher or Python precedes it, on the PATH.

    Raises `UsageError` if it is in neither.
    """
    if line.module or not line.program:
        return Program([sys.executable, *line.words] if line.is_bare else list(line.words))
    name, *arguments = line.program
    places = [folder / name for folder in folders]
    file = next((path.absolute() for path in places if path.is_file() or (path / "__main__.py").is_file()), None)
    if file and not line.is_bare:
        return Program(_with_the_path(line.words, len(arguments), file), file)
    if file and _is_python(file):
        return Program([sys.executable, str(file), *arguments], file)
    if file:
        is_runnable = os.access(file, os.X_OK) and _first_line(file).startswith((b"#!", b"\x7fELF"))
        shell = [] if is_runnable else ["bash"]
        return Program([*shell, str(file), *arguments])
    executable = shutil.which(name, path=search_path()) if line.is_bare else None
    if executable:
        is_ours = os.path.dirname(executable) == sysconfig.get_path("scripts") and _is_python(Path(executable))
        return Program([executable, *arguments], Path(executable) if is_ours else None)
    advice = ""
    if line.is_bare and "." not in name:
        advice = f", and no program `{name}`; shell syntax needs bash -c '...'"
    raise UsageError(f"there is no script {places[0].absolute()}{advice}")


def _with_the_path(words: Sequence[str], arguments: int, file: Path) -> list[str]:
    """Puts the script's whole path into a command that ends in so many of its arguments."""
    position = len(words) - arguments - 1
    if words[position] == "--":  # a launcher drops this word
        position -= 1
    return [*words[:position], str(file), *words[position + 1 :]]


def _is_python(file: Path) -> bool:
    if file.is_dir() or file.suffix == ".py":
        return True
    first_line = _first_line(file)
    if first_line.startswith(b"#!"):
        return b"python" in first_line
    return file.suffix != ".sh" and not first_line.startswith(b"\x7fELF")


def _first_line(file: Path) -> bytes:
    with open(file, "rb") as opened:
        return opened.readline(1000)
