"""Hashes what is neither a tensor nor a plain container: images, tables, and objects whose state pickle can read.

The walk in `digest/__init__.py` calls `visit_object` last. What is hashed here is part of the lock format.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from .walk import HEAD, Walk, are_scalars, incomparable


def visit_object(walk: Walk, value: Any, path: str) -> None:
    library = type(value).__module__.partition(".")[0]
    if "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        walk.tag("palette", value.getpalette())
        pixels = value.tobytes()
        walk.leaf(path, pixels, f"image {value.mode}{list(value.size)}", pixels, list(pixels[:HEAD]))
    elif library == "pyarrow" and hasattr(value, "to_pylist"):  # a slice would pickle its whole buffer
        _visit_arrow(walk, value, path)
    elif library == "pandas" and hasattr(value, "iloc"):  # its pickle depends on how it was put together
        _visit_pandas(walk, value, path)
    elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and _is_named(value):
        walk.scalar(value.__qualname__, path)
    else:
        walk.tag("object", type(value).__name__)
        for part in _pickled_state(value, path):
            _visit_pickled_part(walk, value, part, path)


def _visit_arrow(walk: Walk, value: Any, path: str) -> None:
    walk.tag("arrow", str(value.schema.types if hasattr(value, "schema") else value.type))
    try:
        walk.visit(value.to_pylist(), path)
        has_rows = True
    except ValueError:  # pyarrow may refuse to convert nanoseconds, so each column is visited by itself below
        has_rows = False
    names = value.schema.names if hasattr(value, "schema") else [""]
    for index, (name, column) in enumerate(zip(names, getattr(value, "columns", [value]), strict=True)):
        if walk.ignore and walk.ignores(f"{path}[*].{name}"):
            continue
        if str(column.type).endswith("[ns]") or "[ns," in str(column.type):
            walk.finer_point(column.cast("int64").to_pylist(), f"{path}[{index}]")
        elif names.count(name) > 1 or (not has_rows and hasattr(value, "schema")):  # a row keeps one of each name
            walk.finer_point(column, f"{path}[{index}]")


def _visit_pandas(walk: Walk, value: Any, path: str) -> None:
    columns = list(value.items()) if value.ndim == 2 else [(value.name, value)]
    walk.visit([value.index.to_numpy(), [{name: column.to_numpy()} for name, column in columns]], path)
    for name, column in columns:
        if column.dtype.kind in "iu" and column.hasnans:  # `to_numpy` rounded these integers to floats
            walk.finer_point({name: column.dropna().tolist()}, f"{path}[1][*]")


def _visit_pickled_part(walk: Walk, owner: Any, part: Any, path: str) -> None:
    """Visits one part of an object's pickled state.

    Pickle keeps slots in a sequence. That is hashed like any other sequence, but its fields are named after the
    attributes, as users know them.
    """
    if type(part) is tuple and len(part) == 2 and isinstance(part[1], dict) and hasattr(owner, "__slots__"):
        walk.tag("sequence", 2)
        known = dict(walk.fields)
        walk.visit(part[0], path)
        walk.fields = known if part[0] is None else walk.fields
        walk.visit(part[1], path)
    elif is_dataclass(owner) and type(part) is list and len(part) == len(fields(owner)) and not are_scalars(part):
        walk.tag("sequence", len(part))
        for field, item in zip(fields(owner), part, strict=True):
            walk.visit(item, f"{path}.{field.name}")
    else:
        walk.visit(part, path)


def _is_named(value: Any) -> bool:
    """True for a class or function that its name identifies, unlike a lambda, a local function or a closure."""
    return isinstance(value, type) or ("<" not in value.__qualname__ and not getattr(value, "__closure__", None))


def _pickled_state(value: Any, path: str) -> list[Any]:
    """Returns what pickle would store. That covers slots and native state. An opaque object raises `UsageError`."""
    try:
        if type(value) is object or isinstance(value, Iterator):
            raise TypeError
        reduced = value.__reduce_ex__(2)
    except Exception:
        raise incomparable(path, f"a {type(value).__name__} has no contents to compare") from None
    if isinstance(reduced, str):
        return [reduced]
    arguments = [argument for argument in reduced[1] if not isinstance(argument, type)]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[2:5]]
    return [part for part in (arguments or None, *parts) if part is not None]
