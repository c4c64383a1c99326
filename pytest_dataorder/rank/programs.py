"""Finds what a launch line runs."""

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
    command: list[str]  # that runs the line as it is
    file: Path | None = None  # if this Python can run it


def search_path() -> str:
    """This environment's programs come first, whether or not it is activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])


def find(line: LaunchCommand, folders: Sequence[Path]) -> Program:
    """A file is looked for in these folders, and a bare word among the programs too."""
    if line.module or not line.program:
        return Program([sys.executable, *line.words] if line.is_bare else list(line.words))
    name, *arguments = line.program
    places = [folder / name for folder in folders]
    file = next((path.absolute() for path in places if path.is_file() or (path / "__main__.py").is_file()), None)
    if file and not line.is_bare:
        return Program([*line.words[: -len(line.program)], str(file), *arguments], file)
    if file and _is_python(file):
        return Program([sys.executable, str(file), *arguments], file)
    if file:
        is_runnable = os.access(file, os.X_OK) and _first_line(file).startswith((b"#!", b"\x7fELF"))
        return Program([*["bash"] * (not is_runnable), str(file), *arguments])
    if line.is_bare and (found := shutil.which(name, path=search_path())):
        is_ours = os.path.dirname(found) == sysconfig.get_path("scripts") and _is_python(Path(found))
        return Program([found, *arguments], Path(found) if is_ours else None)
    advice = "" if "." in name or not line.is_bare else f", and no program `{name}`; shell syntax needs bash -c '...'"
    raise UsageError(f"there is no script {places[0].absolute()}{advice}")


def _is_python(file: Path) -> bool:
    if file.is_dir() or file.suffix == ".py":
        return True
    first = _first_line(file)
    return b"python" in first if first.startswith(b"#!") else file.suffix != ".sh" and not first.startswith(b"\x7fELF")


def _first_line(file: Path) -> bytes:
    with open(file, "rb") as opened:
        return opened.readline(1000)
