"""Hashes a batch, as a whole and field by field. Contents, shape and dtype count; key order and memory layout do not.

`digest_of` is the way in. This module handles containers, `tensors` and `objects` handle the other types, and `walk`
holds the hash state.

Order locks store these digests, so what is fed to the hashes is part of the lock format.
"""

from __future__ import annotations

import enum
import numbers
from collections.abc import Mapping, Sequence, Set
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy
import torch
from xxhash import xxh3_64_intdigest

from ....records.history import Field
from ....records.words import clipped
from .objects import visit_object
from .tensors import is_plain_memory, visit_array, visit_odd_array, visit_tensor
from .walk import HEAD, SCALARS, Walk, Watcher, are_scalars, incomparable

DEEPEST = 100


class Digest(NamedTuple):
    """Holds the hashes of one batch. Runs are compared by `whole`, and locks store `locked`."""

    whole: int
    fields: dict[str, Field]
    ignored: set[str]  # the names to ignore that the batch had
    locked: int  # without the details that lock format 1 does not cover: see `Walk.finer_point`


def digest_of(batch: Any, ignore: Sequence[str] = (), watch: Watcher | None = None) -> Digest:
    """Hashes a batch without the fields in `ignore`, and calls `watch` for each leaf.

    Raises `UsageError` for a value that cannot be compared.
    """
    walk = _Walk(ignore, watch)
    walk.visit(batch, "")
    locked = walk.whole.intdigest() >> 1  # 63 bits fit a signed column
    return Digest(mixed(locked, walk.finer), walk.fields, walk.ignored, locked)


def mixed(digest: int, more: Sequence[int]) -> int:
    """Folds further digests into `digest`. It stays the same if there are none."""
    return xxh3_64_intdigest(ascii(more).encode(), seed=digest) >> 1 if more else digest


class _Walk(Walk):
    """Visits each value in the way that suits its type."""

    def visit(self, value: Any, path: str) -> None:
        if self.ignore and path and self.ignores(path):
            return
        if type(value) in SCALARS:
            self.scalar(value, path)
        elif isinstance(value, torch.Tensor):
            visit_tensor(self, value, path)
        elif isinstance(value, numpy.ndarray | numpy.generic) and is_plain_memory(value):
            visit_array(self, numpy.asarray(value), str(value.dtype), path)
        else:
            if id(value) in self.parents:
                raise incomparable(path, "it contains itself (the batch is cyclic)")
            if len(self.parents) >= DEEPEST:
                raise incomparable(path, f"it is nested more than {DEEPEST} levels deep")
            self.parents.append(id(value))
            self._container(value, path)
            self.parents.pop()

    def _container(self, value: Any, path: str) -> None:
        if isinstance(value, enum.Enum):
            self.scalar(f"{type(value).__name__}.{value.name}", path)
        elif (plain := _as_builtin(value)) is not None:
            self.scalar(plain, path)
        elif isinstance(value, Mapping):
            self._mapping(value, path)
        elif isinstance(value, Set):
            self.tag("set", sorted(self.apart(item, path) for item in value))
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            self._mapping(value._asdict(), path)
        elif isinstance(value, Sequence):
            self._sequence(value, path)
        elif isinstance(value, numpy.ndarray | numpy.generic):
            visit_odd_array(self, value, path)
        else:
            visit_object(self, value, path)

    def _mapping(self, mapping: Mapping[Any, Any], path: str) -> None:
        # Sorted by the digest of the key, so that the order of the keys does not count.
        entries = [(self.apart(key, path), key, value) for key, value in mapping.items()]
        entries.sort(key=itemgetter(0))
        self.tag("mapping", [digest for digest, _, _ in entries])
        for _, key, value in entries:
            if isinstance(key, str) and key.isidentifier():
                self.visit(value, f"{path}.{key}")
            else:
                label = clipped(repr(key), 40) if type(key) in SCALARS else "*"
                self.visit(value, f"{path}[{label}]")

    def _sequence(self, items: Sequence[Any], path: str) -> None:
        self.tag("sequence", len(items))
        if are_scalars(items):
            # A record of plain values is one field, so its items are left out by their index.
            if self.ignore:
                values = [item for index, item in enumerate(items) if not self.ignores(f"{path}[{index}]")]
            else:
                values = list(items)
            self.leaf(path, values, f"list[{len(values)}]", ascii(values).encode(), values[:HEAD])
            return
        # A short tuple is a record; anything else is a list of samples, whose fields belong together.
        is_record = len(items) <= 8 and not all(isinstance(item, Mapping) for item in items)
        for index, item in enumerate(items):
            self.visit(item, f"{path}[{index if is_record else '*'}]")


def _as_builtin(value: Any) -> object:
    """Converts a scalar of another type, such as a `Path`, to bytes, str, int or float. A non-scalar gives None."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | PurePath | torch.dtype | torch.device) or type(value).__name__ == "UserString":
        return "".join(str(value))
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, float) else None
