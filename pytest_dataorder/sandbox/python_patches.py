"""Installs the Python part of the sandbox.

Every process calls `prepare` as it starts. A driver then calls `patch_python` when the job begins, which redirects file
writes, refuses uploads, turns trackers off and passes all that on to child processes.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

from ..patching.audit import locate
from ..patching.patches import reserve
from ..records.sandbox import is_within
from . import backstop, children, files, native, services, trackers
from .bounds import Bounds, known_caches
from .callers import is_data_code
from .redirector import Redirector

RUN_VARIABLE = "DATAORDER_RUN"  # holds the run's folder, if a child Python may be one of the run's ranks
_in_force: list[Bounds] = []  # holds the bounds while the patches are installed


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
            backstop.refuse_other_writes(bounds),
            children.confine_at_exec(bounds),
            locate.instead(partial(_where_it_is_stored, bounds, known_caches())),
            *(patch.around(partial(wrapper, bounds)) for patch, wrapper in children.wrappers().items()),
            *(patch.before(services.check_outgoing) for patch in services.senders()),
            *trackers.turn_off(bounds),
        ]
    )
    _in_force.append(bounds)
    undo.callback(_in_force.clear)
    variables = variables_for_children(bounds)
    undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
    _set_variables(variables)
    return undo


def variables_for_children(bounds: Bounds) -> dict[str, str]:
    return trackers.variables(bounds) | children.variables(bounds, os.environ)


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
