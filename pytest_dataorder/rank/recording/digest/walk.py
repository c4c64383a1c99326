"""Holds the state of one walk through a batch: the running hash, and a digest for each named field.

The other modules of `digest` feed it. What is hashed here is part of the lock format.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from xxhash import xxh3_64, xxh3_64_intdigest

from ....errors import UsageError
from ....records.history import Field
from ....records.words import clipped

HEAD = 8  # values of a field that messages can show
SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_FIELDS = 64

Watcher = Callable[[str, Any, int], None]  # is called with each leaf's field name, its value and its digest


class Walk(ABC):
    """Collects the hashes of one batch.

    A subclass implements `visit`, which takes a value apart. A `path` says where a value lies in the batch, such as
    `.inputs[0]`.
    """

    def __init__(
        self, ignore: Sequence[str] = (), watch: Watcher | None = None, parents: list[int] | None = None
    ) -> None:
        self.whole = xxh3_64()
        self.fields: dict[str, Field] = {}
        self.ignored: set[str] = set()
        self.finer: list[int] = []  # the digests from `finer_point`
        self.ignore, self.watch = ignore, watch
        self.parents = [] if parents is None else parents  # the ids of the containers being visited

    @abstractmethod
    def visit(self, value: Any, path: str) -> None: ...

    def scalar(self, value: Any, path: str) -> None:
        if isinstance(value, str):
            data = value.encode(errors="surrogatepass")
        elif isinstance(value, float):
            data = struct.pack("<d", value)
        elif isinstance(value, bytes):
            data = value
        elif type(value) is int:
            data = hex(value).encode()
        else:
            data = repr(value).encode()
        self.leaf(path, value, type(value).__name__, data, [value])

    def leaf(self, path: str, value: Any, kind: str, data: Any, head: list[Any]) -> None:
        """Hashes `kind` and `data` into the batch's digest and into a field. Leaves with one name share a field."""
        digest = xxh3_64_intdigest(data, seed=xxh3_64_intdigest(kind.encode()))
        self.whole.update(digest.to_bytes(8, "little"))
        name = _name(path)
        if name not in self.fields and len(self.fields) >= _MOST_FIELDS:
            name = "(other fields)"
        if self.watch:
            self.watch(name, value, digest)
        head = [item[:60] if isinstance(item, str | bytes) else item for item in head]
        if earlier := self.fields.get(name):
            digest = xxh3_64_intdigest(digest.to_bytes(8, "little"), seed=earlier.digest)
            kind = earlier.kind
            head = [*earlier.head, *head][:HEAD]
        self.fields[name] = Field(digest, kind, tuple(head))

    def tag(self, *structure: object) -> None:
        """Hashes a description of structure, such as a list's length, into the batch's digest but into no field."""
        self.whole.update(ascii(structure).encode())

    def finer_point(self, value: Any, path: str) -> None:
        """Hashes a detail that lock format 1 does not cover. It counts when runs are compared, but not in a lock."""
        walk = type(self)(self.ignore, parents=self.parents)
        walk.visit(value, path)
        self.finer += [walk.whole.intdigest(), *walk.finer]
        self.fields = {**walk.fields, **self.fields}
        self.ignored |= walk.ignored

    def apart(self, value: Any, path: str) -> int:
        """Returns the digest of a mapping's key or a set's member, without adding it to this walk."""
        if type(value) is str:
            return xxh3_64_intdigest(value.encode(errors="surrogatepass"))
        walk = type(self)(parents=self.parents)
        walk.visit(value, path)
        return walk.whole.intdigest()

    def ignores(self, path: str) -> bool:
        """True if `ignore` names the field at `path`. The names that match are noted in `ignored`."""
        names = [name for name in self.ignore if _is_called(path, name)]
        self.ignored.update(names)
        return bool(names)


def are_scalars(items: Sequence[Any]) -> bool:
    return all(type(item) in SCALARS for item in items)


def incomparable(path: str, reason: str) -> UsageError:
    return UsageError(
        f"field `{clipped(_name(path), 80)}` cannot be compared: {reason}; name it in ignore=, or leave it out"
    )


def _name(path: str) -> str:
    return path[1:] if path.startswith(".") else f"batch{path}"


def _is_called(path: str, name: str) -> bool:
    """True if `name` is the field's whole name as messages show it, or its last keys."""
    return _name(path) == name or path.endswith((f".{name}", f"[{name!r}]"))
