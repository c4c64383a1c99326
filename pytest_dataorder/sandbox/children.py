"""The programs that a job starts.

This same Python gets the job's patches through a start-up hook. We cannot see what any other program sends, so Landlock
keeps it off the network. Its writes are confined already, unless it is started from within a factory.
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

VARIABLE = "DATAORDER_BOUNDS"
_START_UP = os.path.join(os.path.dirname(__file__), "startup")
_POPEN = "subprocess:Popen", "__init__"
_LAUNCHER = re.compile(r"\b(python[\d.]*|torchrun|accelerate|deepspeed)\b|\.sh\b")


def variables(bounds: Bounds, environment: Any) -> dict[str, str]:
    """What leads a Python to the hook in `startup`. If a shell sets PYTHONPATH anew, `dataorder.pth` does."""
    path = [folder for folder in environment.get("PYTHONPATH", "").split(os.pathsep) if folder not in ("", _START_UP)]
    leading = {"PYTHONPATH": os.pathsep.join([_START_UP, *path]), "DATAORDER_START_UP": _START_UP}
    return {VARIABLE: json.dumps(bounds), **leading}


def stand_ins() -> dict[Patch, Function]:
    """Each takes the bounds, the real function and its arguments."""
    spawners = {patch(os, name): _spawn for name in ("posix_spawn", "posix_spawnp")}
    return spawners | {
        patch(os, "system"): lambda bounds, call, command: _confined(
            bounds, command, partial(_with_hook, bounds, call), command
        ),
        patch(*_POPEN): _start,
        patch("multiprocessing.util", "spawnv_passfds"): _with_hook,
    }


def confine_at_exec(bounds: Bounds) -> ExitStack:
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


def _hooked(bounds: Bounds, environment: Any) -> dict[str, str]:
    environment = os.environ if environment is None else environment
    return {**environment, **variables(bounds, environment)}


def _with_hook(bounds: Bounds, call: Function, /, *args: Any) -> Any:
    """The job may have set PYTHONPATH anew."""
    os.environ.update(variables(bounds, os.environ))
    return call(*args)


def _start(bounds: Bounds, call: Function, popen: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    kwargs |= dict(zip(list(signature(patch(*_POPEN).original).parameters)[2:], rest, strict=False))
    kwargs["env"] = _hooked(bounds, kwargs.get("env"))
    if kwargs.get("cwd") is not None:
        kwargs["cwd"] = located(Redirector(bounds), READ, kwargs["cwd"])
    is_contained = isinstance(args, list | tuple) and not kwargs.get("shell") and _is_this_python(args)
    (call if is_contained else partial(_confined, bounds, args, call))(popen, args, **kwargs)


def _spawn(bounds: Bounds, call: Function, path: Any, argv: Any, env: Any, **kwargs: Any) -> Any:
    env = _hooked(bounds, env)
    return (call if _is_this_python(argv) else partial(_confined, bounds, argv, call))(path, argv, env, **kwargs)


def _confined(bounds: Bounds, words: Any, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """From a thread of its own, since a thread stays confined. Data code may download with any tool."""
    if is_data_code() or threading.current_thread().name == __name__:
        return call(*args, **kwargs)
    outcome: dict[str, Any] = {}

    def start() -> None:
        try:
            _confine(bounds, words)
            outcome["result"] = call(*args, **kwargs)
        except BaseException as error:
            outcome["error"] = error

    thread = threading.Thread(target=start, name=__name__)
    thread.start()
    thread.join()
    if "error" in outcome:
        raise outcome["error"]
    return outcome["result"]


def _confine(bounds: Bounds, words: Any) -> None:
    from . import landlock  # only now, for the sake of a child's start

    version = landlock.version()
    if version == 0 or (bounds.covered and version < landlock.VERSION_WITH_TCP):
        return  # Landlock has nothing to add
    may_connect = bounds.may_launch and bool(_LAUNCHER.search(str(words)))
    if not may_connect:
        with open(f"{bounds.scratch}/{OFFLINE_PROGRAMS}", "ab", buffering=0) as file:
            file.write(b".")
    landlock.confine_thread(bounds.open_to_programs, may_connect=may_connect)


def _is_this_python(words: Any) -> bool:
    """And with no flag that would keep the hook out."""
    program, *arguments = map(os.fsdecode, words or [""])
    flags = "".join(takewhile(lambda word: word.startswith("-"), arguments))
    found = shutil.which(program)
    return found is not None and os.path.samefile(found, sys.executable) and set(flags).isdisjoint("EIS")
