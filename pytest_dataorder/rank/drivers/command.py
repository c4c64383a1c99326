"""Hosts a command that runs as it is. The start-up hook makes a guest of each Python below it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from contextlib import suppress

from ...disk.journal import RunFolder
from ...errors import UsageError
from ...records.launch_command import ELSEWHERE
from ...sandbox.bounds import Bounds
from ...sandbox.libc import adopt_orphans
from ...sandbox.python_patches import variables_for_children
from .. import programs

COMMAND_VARIABLE = "DATAORDER_HOST"  # this process's id, by which the command itself can be told from its children


def host(command: list[str], folder: RunFolder, bounds: Bounds) -> None:
    """Returns once the command has ended, with all that it left in the background."""
    path = os.pathsep.join([_refusing_programs(folder), programs.search_path()])
    environment = {**os.environ, **variables_for_children(bounds._replace(may_launch=True)), "PATH": path}
    adopt_orphans()
    try:
        code = subprocess.call(command, env=environment | {COMMAND_VARIABLE: str(os.getpid()), "PWD": os.getcwd()})
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    if code:
        raise SystemExit(code)
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _refusing_programs(folder: RunFolder) -> str:
    """A folder with one in the place of each program that would start work elsewhere."""
    refusing = folder.path / "programs"
    refusing.mkdir()
    refused, stop = (shlex.quote(str(path)) for path in (folder.refused, folder.stop))
    for name in filter(shutil.which, ELSEWHERE):  # a script may ask whether there is one
        (refusing / name).write_text(f"#!/bin/sh\nprintf {name} > {refused}\n: > {stop}\nexec sleep 1000\n")
        (refusing / name).chmod(0o755)
    return str(refusing)
