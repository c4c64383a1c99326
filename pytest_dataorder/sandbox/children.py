"""Extends the sandbox to the programs that a job starts.

A child that runs this same Python gets the job's patches through a start-up hook (`startup/sitecustomize.py`). We
cannot see what any other program sends, so Landlock keeps it off the network. Its writes are confined already, unless
it is started from within a factory.
"""

import json
import os
import re
import shutil
import sys
import threading
from contextlib import ExitStack
from functools import partial
from inspect import signature
from itertools import takewhile
from typing import Any

from ..patching.audit import audit_events
from ..patching.patches import Function, Patch, patch
from ..records.sandbox import OFFLINE_PROGRAMS
from .bounds import Bounds
from .callers import is_data_code
from .paths import READ, located
from .redirector import Redirector

VARIABLE = "DATAORDER_BOUNDS"  # holds the `Bounds` as JSON
_START_UP = os.path.join(os.path.dirname(__file__), "startup")
_POPEN = "subprocess:Popen", "__init__"
_LAUNCHER = re.compile(r"\b(python[\d.]*|torchrun|accelerate|deepspeed)\b|\.sh\b")


def variables(bounds: Bounds, environment: Any) -> dict[str, str]:
    """Returns the environment variables that make a child Python sandbox itself as it starts.

    PYTHONPATH leads it to the hook in `startup`. If a shell resets PYTHONPATH, `dataorder.pth` finds the hook through
    DATAORDER_START_UP. From Python 3.15 on, `dataorder.start` does that.
    """
    search_path = [
        folder for folder in environment.get("PYTHONPATH", "").split(os.pathsep) if folder not in ("", _START_UP)
    ]
    to_the_hook = {"PYTHONPATH": os.pathsep.join([_START_UP, *search_path]), "DATAORDER_START_UP": _START_UP}
    return {VARIABLE: json.dumps(bounds), **to_the_hook}


def wrappers() -> dict[Patch, Function]:
    """Returns a wrapper for each function that starts a program.

    A wrapper takes the bounds, the real function and its arguments.
    """
    spawners = {patch(os, name): _spawn for name in ("posix_spawn", "posix_spawnp")}
    return spawners | {
        patch(os, "system"): _system,
        patch(*_POPEN): _popen,
        patch("multiprocessing.util", "spawnv_passfds"): _with_hook,
    }


def confine_at_exec(bounds: Bounds) -> ExitStack:
    """Confines the program that `os.exec*` turns this process into, unless the start-up hook will sandbox it.

    A program that data code starts is exempt.
    """

    def confine(event: str, details: tuple[Any, ...]) -> None:
        if event == "os.exec":
            environment = os.environ if details[2] is None else details[2]
            has_hook = variables(bounds, environment).items() <= environment.items()
            if not ((has_hook and _is_this_python(details[1])) or is_data_code()):
                _confine(bounds, details[1])

    return audit_events().before(confine)


def confine_programs(bounds: Bounds) -> ExitStack:
    """For the fork server, which has one thread: confines the programs that a library starts as it is imported."""
    import subprocess

    from . import landlock

    def start(call: Function, /, *args: Any, **kwargs: Any) -> None:
        own_preparation = kwargs.pop("preexec_fn", None)

        def prepare() -> None:
            landlock.confine_thread(bounds.open_to_programs, may_connect=True)
            if own_preparation:
                own_preparation()

        call(*args, preexec_fn=prepare, **kwargs)

    def system(command: str) -> int:
        code = subprocess.call(command, shell=True)
        return code << 8 if code >= 0 else -code  # as a wait status

    undo = ExitStack()
    if landlock.version():
        undo.push(patch(*_POPEN).around(start))
        undo.push(patch(os, "system").instead(system))
    return undo


def _environment_with_hook(bounds: Bounds, environment: Any) -> dict[str, str]:
    environment = os.environ if environment is None else environment
    return {**environment, **variables(bounds, environment)}


def _with_hook(bounds: Bounds, call: Function, /, *args: Any) -> Any:
    """Puts the hook's variables back into `os.environ` before the call, since the job may have reset PYTHONPATH."""
    os.environ.update(variables(bounds, os.environ))
    return call(*args)


def _system(bounds: Bounds, call: Function, command: Any) -> Any:
    return _call_confined(bounds, command, partial(_with_hook, bounds, call), command)


def _popen(bounds: Bounds, call: Function, popen: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    names_of_the_rest = list(signature(patch(*_POPEN).original).parameters)[2:]
    kwargs |= dict(zip(names_of_the_rest, rest, strict=False))
    kwargs["env"] = _environment_with_hook(bounds, kwargs.get("env"))
    if kwargs.get("cwd") is not None:
        kwargs["cwd"] = located(Redirector(bounds), READ, kwargs["cwd"])
    sandboxes_itself = isinstance(args, list | tuple) and not kwargs.get("shell") and _is_this_python(args)
    if sandboxes_itself:
        call(popen, args, **kwargs)
    else:
        _call_confined(bounds, args, call, popen, args, **kwargs)


def _spawn(bounds: Bounds, call: Function, path: Any, argv: Any, env: Any, **kwargs: Any) -> Any:
    env = _environment_with_hook(bounds, env)
    if _is_this_python(argv):
        return call(path, argv, env, **kwargs)
    return _call_confined(bounds, argv, call, path, argv, env, **kwargs)


def _call_confined(bounds: Bounds, command_line: Any, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call that starts a program from a new, confined thread, since a thread stays confined for good.

    Data code is exempt, because it may download with any tool. A nested call is on such a thread already.
    """
    if is_data_code() or threading.current_thread().name == __name__:
        return call(*args, **kwargs)
    outcome: dict[str, Any] = {}

    def start() -> None:
        try:
            _confine(bounds, command_line)
            outcome["result"] = call(*args, **kwargs)
        except BaseException as error:
            outcome["error"] = error

    thread = threading.Thread(target=start, name=__name__)
    thread.start()
    thread.join()
    if "error" in outcome:
        raise outcome["error"]
    return outcome["result"]


def _confine(bounds: Bounds, command_line: Any) -> None:
    """Confines this thread and the program that it starts. Only what looks like a launcher may keep the network."""
    from . import landlock  # imported late, so that a child Python starts faster

    version = landlock.version()
    if version == 0 or (bounds.covered and version < landlock.VERSION_WITH_TCP):
        return  # Landlock has nothing to add
    may_connect = bounds.may_launch and bool(_LAUNCHER.search(str(command_line)))
    if not may_connect:
        with open(f"{bounds.scratch}/{OFFLINE_PROGRAMS}", "ab", buffering=0) as file:
            file.write(b".")
    landlock.confine_thread(bounds.open_to_programs, may_connect=may_connect)


def _is_this_python(command_line: Any) -> bool:
    """Whether this command runs our own interpreter, without a flag (-E, -I, -S) that would skip the start-up hook."""
    program, *arguments = map(os.fsdecode, command_line or [""])
    flags = "".join(takewhile(lambda word: word.startswith("-"), arguments))
    executable = shutil.which(program)
    return executable is not None and os.path.samefile(executable, sys.executable) and set(flags).isdisjoint("EIS")
