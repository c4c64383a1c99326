"""Installs the Python part of the sandbox.

Every process calls `prepare` as it starts. A driver then calls `patch_python` when the job begins, which redirects file
writes, refuses uploads, turns trackers off and passes all that on to child processes.

Python raises an audit event for each change to a file, however the function was reached (`io.FileIO`, for example, has
no wrapper). `_refuse_other_writes` uses those events to stop a write that got past the wrappers.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import Any

from ..errors import UsageError
from ..patching.audit import audit_events, locate
from ..patching.patches import patch, reserve
from ..records.sandbox import is_within
from . import children, files, native, services
from .bounds import Bounds, known_caches
from .callers import is_data_code
from .paths import WRITE_FLAGS, entry_of
from .redirector import Redirector
from .services import is_from_tracker

RUN_VARIABLE = "DATAORDER_RUN"  # holds the run's folder, if a child Python may be one of the run's ranks
_in_force: list[Bounds] = []  # holds the bounds while the patches are installed

# For each audit event: the position of each changed path among its arguments, and the position of that path's dir_fd.
_PATHS: dict[str, dict[int, int | None]] = {
    **{event: {0: None} for event in ("open", "os.truncate", "os.setxattr", "os.removexattr")},
    **{event: {0: 1} for event in ("os.remove", "os.rmdir")},
    **{event: {0: 2} for event in ("os.mkdir", "os.chmod")},
    **{event: {0: 3} for event in ("os.chown", "os.utime")},
    **{event: {0: 2, 1: 3} for event in ("os.rename", "os.link")},
    "os.symlink": {1: 2},
    "sqlite3.connect": {0: None},
}
_FOLLOW_LINKS = ("open", "os.truncate", "sqlite3.connect")

_TRAINER = "transformers.trainer:Trainer"


def prepare() -> None:
    """Replaces the functions that we will wrap, without changing yet what they do.

    This has to precede every import, since libraries keep their own references to these functions.
    """
    reserve([*files.wrappers(), *native.wrappers(), *children.wrappers()])


def redirect_writes(bounds: Bounds) -> ExitStack:
    """Installs only the wrappers for files, until the returned stack is closed."""
    redirector = Redirector(bounds)
    wrappers = files.wrappers() | native.wrappers()
    return _together(patch.around(partial(wrapper, redirector)) for patch, wrapper in wrappers.items())


def patch_python(bounds: Bounds) -> ExitStack:
    """Sandboxes this process's Python code until the returned stack is closed. A nested call does nothing."""
    if _in_force:
        return ExitStack()
    undo = _together(
        [
            redirect_writes(bounds),
            _refuse_other_writes(bounds),
            children.confine_at_exec(bounds),
            locate.instead(partial(_where_it_is_stored, bounds, known_caches())),
            *(patch.around(partial(wrapper, bounds)) for patch, wrapper in children.wrappers().items()),
            *(patch.before(services.check_outgoing) for patch in services.senders()),
            *services.turn_trackers_off(bounds),
        ]
    )
    _in_force.append(bounds)
    undo.callback(_in_force.clear)
    variables = variables_for_children(bounds)
    undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
    _set_variables(variables)
    return undo


def variables_for_children(bounds: Bounds) -> dict[str, str]:
    return services.tracker_variables(bounds) | children.variables(bounds, os.environ)


def sandbox_a_child() -> None:
    """Sandboxes a Python that a job has started, with the bounds that its parent put into the environment."""
    prepare()
    patch_python(Bounds(*json.loads(os.environ[children.VARIABLE])))


def _where_it_is_stored(bounds: Bounds, caches: list[str], path: str, is_write: bool) -> str | None:
    """Tells the code that watches a job's checkpoints where a file really lies.

    Returns None for what is no checkpoint: bytecode, downloads, what data code writes outside {dir}, and a read of a
    file that the job has not written there.
    """
    if is_within(path, [bounds.diverted]):
        stored = path
        path = path.removeprefix(bounds.diverted)
    elif is_within(path, bounds.covered) and not is_within(path, bounds.writable):
        stored = bounds.overlay + path
    else:
        return path
    if "/__pycache__/" in path or is_within(path, caches):
        return None
    if is_write:
        return None if is_data_code() else stored
    return stored if os.path.lexists(stored) else None


def _together(parts: Iterable[ExitStack]) -> ExitStack:
    undo = ExitStack()
    for part in parts:
        undo.push(part)
    return undo


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _refuse_other_writes(bounds: Bounds) -> ExitStack:
    """Makes a write that would reach the user's files raise UsageError, until the returned stack is closed."""
    # An event names the path that the kernel will get, so we look at the disk without our own layers.
    disk = Redirector(bounds._replace(diverted=f"{os.devnull}/nothing", shared=""))

    def check(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and (isinstance(details[0], int) or not details[2] & WRITE_FLAGS):
            return
        if event == "sqlite3.connect" and os.fsdecode(details[0]).startswith((":memory:", "file:")):
            return
        for path_index, dir_fd_index in _PATHS.get(event, {}).items():
            dir_fd = None if dir_fd_index is None or details[dir_fd_index] < 0 else details[dir_fd_index]
            path = details[path_index]
            if isinstance(path, int):
                path = disk.absolute(path)
                if not os.path.lexists(path):  # a descriptor without a name
                    continue
            entry = entry_of(disk, path, dir_fd, follow=event in _FOLLOW_LINKS)
            if entry and not disk.may_really_change(entry) and not (event == "open" and entry.is_special):
                raise UsageError(
                    f"the job tried to change {entry.path} in a way that cannot be redirected (`{event}`), and a test "
                    "run leaves your files alone: write it under {dir} or job.dir, or through the built-in open()"
                )

    return audit_events().before(check)


def sandbox_trainers(bounds: Callable[[], Bounds]) -> None:
    """Sandboxes each transformers `Trainer` while it is being built. Call this before the factory runs.

    Its constructor makes its output folder, its hub repository and its trackers. That happens in the user's factory,
    which otherwise runs outside the sandbox.
    """

    def build_sandboxed(build: Any, /, *args: Any, **kwargs: Any) -> None:
        with patch_python(bounds()):
            build(*args, **kwargs)

    patch(_TRAINER, "__init__").around(build_sandboxed)
    patch("transformers.trainer:CallbackHandler", "add_callback").around(_add_unless_tracker)
    for name in ("init_hf_repo", "push_to_hub", "_push_from_checkpoint"):
        patch(_TRAINER, name).instead(lambda *args, **kwargs: None)


def _add_unless_tracker(add: Any, handler: Any, callback: Any) -> None:
    integrations = import_module("transformers.integrations.integration_utils").INTEGRATION_TO_CALLBACK
    callback_class = callback if isinstance(callback, type) else type(callback)
    if not (issubclass(callback_class, tuple(integrations.values())) or is_from_tracker(callback_class)):
        add(handler, callback)
