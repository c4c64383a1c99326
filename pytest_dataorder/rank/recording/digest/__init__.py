"""Fingerprints of batches. Contents, shape and dtype count; key order and memory layout do not.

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
    whole: int
    fields: dict[str, Field]
    ignored: set[str]  # the names to ignore that the batch had
    locked: int  # without the finer points that lock format 1 does not cover


def digest_of(batch: Any, ignore: Sequence[str] = (), watch: Watcher | None = None) -> Digest:
    walk = _Walk(ignore, watch)
    walk.visit(batch, "")
    locked = walk.whole.intdigest() >> 1  # 63 bits fit a signed column
    return Digest(mixed(locked, walk.finer), walk.fields, walk.ignored, locked)


def mixed(digest: int, more: Sequence[int]) -> int:
    return xxh3_64_intdigest(ascii(more).encode(), seed=digest) >> 1 if more else digest


class _Walk(Walk):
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
        entries = sorted(((self.apart(key, path), key, value) for key, value in mapping.items()), key=itemgetter(0))
        self.tag("mapping", [digest for digest, _, _ in entries])
        for _, key, value in entries:
            if isinstance(key, str) and key.isidentifier():
                self.visit(value, f"{path}.{key}")
            else:
                self.visit(value, f"{path}[{clipped(repr(key), 40) if type(key) in SCALARS else '*'}]")

    def _sequence(self, items: Sequence[Any], path: str) -> None:
        self.tag("sequence", len(items))
        if are_scalars(items):
            # A record of plain values is one field, so its items are left out by their index.
            values = (
                [item for index, item in enumerate(items) if not self.ignores(f"{path}[{index}]")]
                if self.ignore
                else list(items)
            )
            self.leaf(path, values, f"list[{len(values)}]", ascii(values).encode(), values[:HEAD])
            return
        # A short tuple is a record; anything else is a list of samples, whose fields belong together.
        is_record = len(items) <= 8 and not all(isinstance(item, Mapping) for item in items)
        for index, item in enumerate(items):
            self.visit(item, f"{path}[{index if is_record else '*'}]")


def _as_builtin(value: Any) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | PurePath | torch.dtype | torch.device) or type(value).__name__ == "UserString":
        return "".join(str(value))
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, float) else None
