"""Puts the part of the sandbox in force that consists of patches in Python."""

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

RUN_VARIABLE = "DATAORDER_RUN"  # its folder, if a Python below it may be one of its ranks
_in_force: list[Bounds] = []


def prepare() -> None:
    """Has to precede every import, since libraries keep their own references to these functions."""
    reserve([*files.stand_ins(), *native.stand_ins(), *children.stand_ins()])


def divert(bounds: Bounds) -> ExitStack:
    redirector, stand_ins = Redirector(bounds), files.stand_ins() | native.stand_ins()
    return _together(patch.around(partial(stand_in, redirector)) for patch, stand_in in stand_ins.items())


def patch_python(bounds: Bounds) -> ExitStack:
    """To the end of the process, or of a `with` block."""
    if _in_force:
        return ExitStack()
    undo = _together(
        [
            divert(bounds),
            backstop.refuse_other_writes(bounds),
            children.confine_at_exec(bounds),
            locate.instead(partial(_where_it_is_stored, bounds, known_caches())),
            *(patch.around(partial(stand_in, bounds)) for patch, stand_in in children.stand_ins().items()),
            *(patch.before(services.look_at) for patch in services.senders()),
            *trackers.overrule(bounds),
        ]
    )
    _in_force.append(bounds)
    undo.callback(_in_force.clear)
    variables = variables_for_children(bounds)
    undo.callback(_set_variables, {name: os.environ.get(name) for name in variables})
    _set_variables(variables)
    return undo


def variables_for_children(bounds: Bounds) -> dict[str, str]:
    return trackers.switches(bounds) | children.variables(bounds, os.environ)


def sandbox_a_child() -> None:
    prepare()
    patch_python(Bounds(*json.loads(os.environ[children.VARIABLE])))


def _where_it_is_stored(bounds: Bounds, caches: list[str], path: str, is_write: bool) -> str | None:
    """For the watch on a job's checkpoints. None for bytecode, downloads and what data code writes outside {dir}."""
    if is_within(path, [bounds.diverted]):
        stored, path = path, path.removeprefix(bounds.diverted)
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
