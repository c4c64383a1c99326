"""Runs a script's command unchanged, as a child process. `script.py` uses this when it cannot run it in the rank.

The start-up hook reaches each Python process below the command, which can then become an external rank.
"""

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
    """Runs the command in the sandbox, and returns once it and all its background processes have ended."""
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
    """Returns a folder for `PATH` that shadows each program which would start work elsewhere.

    Each replacement writes down its name, asks for the run to be stopped, and waits.
    """
    refusing = folder.path / "programs"
    refusing.mkdir()
    refused = shlex.quote(str(folder.refused))
    stop = shlex.quote(str(folder.stop))
    for name in filter(shutil.which, ELSEWHERE):  # only installed ones, since a script may test for them
        (refusing / name).write_text(f"#!/bin/sh\nprintf {name} > {refused}\n: > {stop}\nexec sleep 1000\n")
        (refusing / name).chmod(0o755)
    return str(refusing)
