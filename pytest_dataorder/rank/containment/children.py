"""The programs that a job starts. This Python is contained as the job is; the kernel confines any other."""

import json
import os
import shutil
import sys
import threading
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

from ..hooks.audit import audit_events
from ..hooks.patches import Function, Patch, patch
from .bounds import Bounds
from .callers import is_data_code
from .overlay import Overlay
from .paths import READ, located

VARIABLE = "DATAORDER_BOUNDS"
_START_UP = os.path.join(os.path.dirname(__file__), "startup")


def variables(bounds: Bounds, environment: Any) -> dict[str, str]:
    """What leads a Python to the hook in `startup`."""
    path = [folder for folder in environment.get("PYTHONPATH", "").split(os.pathsep) if folder not in ("", _START_UP)]
    return {VARIABLE: json.dumps(bounds), "PYTHONPATH": os.pathsep.join([_START_UP, *path])}


def stand_ins() -> dict[Patch, Function]:
    """Each takes the bounds, the real function and its arguments."""
    spawners = {patch(os, name): _spawn for name in ("posix_spawn", "posix_spawnp")}
    return {**spawners, patch(os, "system"): _confined, patch("subprocess:Popen", "__init__"): _start}


def confine_at_exec(bounds: Bounds) -> ExitStack:
    def confine(event: str, details: tuple[Any, ...]) -> None:
        if event == "os.exec" and not (_is_this_python(details[1]) or is_data_code()):
            _confine(bounds)

    return audit_events().before(confine)


def _start(bounds: Bounds, call: Function, popen: Any, args: Any, *rest: Any, **kwargs: Any) -> None:
    if (environment := kwargs.get("env")) is not None:
        kwargs["env"] = {**environment, **variables(bounds, environment)}
    if kwargs.get("cwd") is not None:
        kwargs["cwd"] = located(Overlay(bounds), READ, kwargs["cwd"])
    is_contained = isinstance(args, list | tuple) and not kwargs.get("shell") and _is_this_python(args)
    (call if is_contained else partial(_confined, bounds, call))(popen, args, *rest, **kwargs)


def _spawn(bounds: Bounds, call: Function, path: Any, argv: Any, env: Any, **kwargs: Any) -> Any:
    env = env if env is None else {**env, **variables(bounds, env)}
    return (call if _is_this_python(argv) else partial(_confined, bounds, call))(path, argv, env, **kwargs)


def _confined(bounds: Bounds, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """From a thread of its own, since a thread stays confined. Data code may download with any tool."""
    if is_data_code() or threading.current_thread().name == __name__:
        return call(*args, **kwargs)
    outcome: dict[str, Any] = {}

    def start() -> None:
        try:
            _confine(bounds)
            outcome["result"] = call(*args, **kwargs)
        except BaseException as error:
            outcome["error"] = error

    thread = threading.Thread(target=start, name=__name__)
    thread.start()
    thread.join()
    if "error" in outcome:
        raise outcome["error"]
    return outcome["result"]


def _confine(bounds: Bounds) -> None:
    from .landlock import confine  # only now, for the sake of a child's start

    confine(bounds.free)


def _is_this_python(words: Any) -> bool:
    """And with no flag that would keep the hook out."""
    program, *arguments = map(os.fsdecode, words or [""])
    flags = "".join(takewhile(lambda word: word.startswith("-"), arguments))
    found = shutil.which(program)
    return found is not None and os.path.samefile(found, sys.executable) and set(flags).isdisjoint("EIS")
