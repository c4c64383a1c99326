"""Fingerprints of batches. Contents, shape and dtype count; key order and memory layout do not.

Order locks store these digests, so what is fed to the hashes is part of the lock format.
"""

from __future__ import annotations

import enum
import numbers
import struct
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from operator import itemgetter
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy
import torch
from xxhash import xxh3_64, xxh3_64_intdigest

from ..errors import UsageError
from ..model.history import Field
from ..model.words import clipped
from .torch_internals import is_wrapper

DEEPEST = 100
_MOST_FIELDS = 64
_HEAD = 8
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NUMPY_HAS = {
    getattr(torch, name): name
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}

Watcher = Callable[[str, Any, int], None]  # told of each leaf: its field, its value and its digest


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


class _Walk:
    def __init__(
        self, ignore: Sequence[str] = (), watch: Watcher | None = None, parents: list[int] | None = None
    ) -> None:
        self.whole = xxh3_64()
        self.fields: dict[str, Field] = {}
        self.ignored: set[str] = set()
        self.finer: list[int] = []
        self._ignore, self._watch = ignore, watch
        self._parents = [] if parents is None else parents

    def visit(self, value: Any, path: str) -> None:
        if self._ignore and path and self._ignores(path):
            return
        if type(value) in _SCALARS:
            self._scalar(value, path)
        elif isinstance(value, torch.Tensor):
            self._tensor(value, path)
        elif isinstance(value, numpy.ndarray | numpy.generic) and _is_plain_memory(value):
            self._array(numpy.asarray(value), str(value.dtype), path)
        else:
            if id(value) in self._parents:
                raise _incomparable(path, "it contains itself (the batch is cyclic)")
            if len(self._parents) >= DEEPEST:
                raise _incomparable(path, f"it is nested more than {DEEPEST} levels deep")
            self._parents.append(id(value))
            self._container(value, path)
            self._parents.pop()

    def _container(self, value: Any, path: str) -> None:
        if isinstance(value, enum.Enum):
            self._scalar(f"{type(value).__name__}.{value.name}", path)
        elif (plain := _as_builtin(value)) is not None:
            self._scalar(plain, path)
        elif isinstance(value, Mapping):
            self._mapping(value, path)
        elif isinstance(value, Set):
            self._tag("set", sorted(self._apart(item, path) for item in value))
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            self._mapping(value._asdict(), path)
        elif isinstance(value, Sequence):
            self._sequence(value, path)
        elif isinstance(value, numpy.ndarray | numpy.generic):
            self._odd_array(value, path)
        else:
            self._object(value, path)

    def _mapping(self, mapping: Mapping[Any, Any], path: str) -> None:
        entries = sorted(((self._apart(key, path), key, value) for key, value in mapping.items()), key=itemgetter(0))
        self._tag("mapping", [digest for digest, _, _ in entries])
        for _, key, value in entries:
            if isinstance(key, str) and key.isidentifier():
                self.visit(value, f"{path}.{key}")
            else:
                self.visit(value, f"{path}[{clipped(repr(key), 40) if type(key) in _SCALARS else '*'}]")

    def _sequence(self, items: Sequence[Any], path: str) -> None:
        self._tag("sequence", len(items))
        if _are_scalars(items):
            # A record of plain values is one field, so its items are left out by their index.
            values = (
                [item for index, item in enumerate(items) if not self._ignores(f"{path}[{index}]")]
                if self._ignore
                else list(items)
            )
            self._leaf(path, values, f"list[{len(values)}]", ascii(values).encode(), values[:_HEAD])
            return
        # A short tuple is a record; anything else is a list of samples, whose fields belong together.
        is_record = len(items) <= 8 and not all(isinstance(item, Mapping) for item in items)
        for index, item in enumerate(items):
            self.visit(item, f"{path}[{index if is_record else '*'}]")

    def _scalar(self, value: Any, path: str) -> None:
        if isinstance(value, str):
            data = value.encode(errors="surrogatepass")
        elif isinstance(value, float):
            data = struct.pack("<d", value)
        else:
            data = value if isinstance(value, bytes) else (hex(value) if type(value) is int else repr(value)).encode()
        self._leaf(path, value, type(value).__name__, data, [value])

    def _tensor(self, tensor: torch.Tensor, path: str) -> None:
        if hasattr(tensor, "to_local"):
            tensor = tensor.to_local()
        if isinstance(tensor, torch.masked.MaskedTensor):
            mask = tensor.get_mask().to_dense()  # type: ignore[no-untyped-call]
            self.visit({"mask": mask, "values": tensor.get_data().to_dense()[mask]}, path)  # type: ignore[no-untyped-call]
            return
        if is_wrapper(tensor):
            self._tag("wrapper", type(tensor).__name__, tuple(tensor.shape), str(tensor.dtype))
            if not (inner := {name: part for name, part in vars(tensor).items() if torch.is_tensor(part)}):
                raise _incomparable(path, f"a {type(tensor).__name__} does not show its data")
            self.visit(inner, path)
            self._attributes(tensor, path)
            return
        if type(tensor) is not torch.Tensor:
            self._attributes(tensor, path)
        if tensor.is_meta:
            raise _incomparable(path, "a tensor on the meta device holds no data")
        if tensor.is_nested:
            self._tag("nested", str(tensor.dtype))
            self.visit(tensor.unbind(), path)
        elif tensor.is_quantized or tensor.is_mkldnn:
            self._tag("packed", str(tensor.dtype))
            self._tensor(tensor.dequantize() if tensor.is_quantized else tensor.to_dense(), path)
        elif tensor.layout != torch.strided:
            entries = tensor.detach().to_sparse_coo().coalesce()  # type: ignore[no-untyped-call]
            self._tag("sparse", tuple(tensor.shape))
            self.visit({"indices": entries.indices(), "values": entries.values()}, path)
        elif tensor.dtype in _NUMPY_HAS:
            self._array(tensor.numpy(force=True), _NUMPY_HAS[tensor.dtype], path)
        else:
            dense = tensor.detach().cpu().resolve_conj().resolve_neg()
            bits = dense.view(_SAME_WIDTH[dense.element_size()]).numpy()
            converts = dense.is_floating_point() and "float4" not in str(dense.dtype)
            shown = dense.float().numpy() if converts and self._watch else bits
            head = dense.flatten()[:_HEAD].tolist() if converts else None
            self._array(bits, str(dense.dtype).removeprefix("torch."), path, shown, head)

    def _attributes(self, tensor: torch.Tensor, path: str) -> None:
        for name, value in sorted(vars(tensor).items()):
            if not name.startswith("_") and not torch.is_tensor(value):
                with suppress(UsageError):
                    self._finer_point(value, f"{path}.{name}")

    def _finer_point(self, value: Any, path: str) -> None:
        """It counts in every comparison, and not in a lock."""
        walk = _Walk(self._ignore, parents=self._parents)
        walk.visit(value, path)
        self.finer += [walk.whole.intdigest(), *walk.finer]
        self.fields = {**walk.fields, **self.fields}
        self.ignored |= walk.ignored

    def _arrow(self, value: Any, path: str) -> None:
        self._tag("arrow", str(value.schema.types if hasattr(value, "schema") else value.type))
        with suppress(ValueError):  # nanoseconds, which the finer points cover
            self.visit(value.to_pylist(), path)
        names = value.schema.names if hasattr(value, "schema") else [""]
        for index, (name, column) in enumerate(zip(names, getattr(value, "columns", [value]), strict=True)):
            if self._ignore and self._ignores(f"{path}[*].{name}"):
                continue
            if str(column.type).endswith("[ns]") or "[ns," in str(column.type):
                self._finer_point(column.cast("int64").to_pylist(), f"{path}[{index}]")
            elif names.count(name) > 1:  # a row keeps only the last of them
                self._finer_point(column, f"{path}[{index}]")

    def _pandas(self, value: Any, path: str) -> None:
        columns = list(value.items()) if value.ndim == 2 else [(value.name, value)]
        self.visit([value.index.to_numpy(), [{name: column.to_numpy()} for name, column in columns]], path)
        for name, column in columns:
            if column.dtype.kind in "iu" and column.hasnans:  # they were rounded to floats
                self._finer_point({name: column.dropna().tolist()}, f"{path}[1][*]")

    def _array(self, array: Any, dtype: str, path: str, shown: Any = None, head: list[Any] | None = None) -> None:
        flat = numpy.ascontiguousarray(array).reshape(-1)
        data = flat.view(numpy.uint8) if flat.nbytes else b""
        head = flat[:_HEAD].tolist() if head is None else head
        self._leaf(path, array if shown is None else shown, f"{dtype}{list(array.shape)}", data, head)

    def _odd_array(self, array: Any, path: str) -> None:
        """Arrays whose memory holds pointers, padding or masked leftovers."""
        self._tag("array", str(array.dtype), array.shape)
        if isinstance(array, numpy.ma.MaskedArray):
            self.visit({"mask": numpy.ma.getmaskarray(array), "values": numpy.asarray(array.compressed())}, path)
        elif array.dtype.names:
            self.visit({name: array[name] for name in array.dtype.names}, path)
        else:
            self.visit([str(item) if array.dtype.char in "gG" else item for item in numpy.ravel(array)], path)

    def _object(self, value: Any, path: str) -> None:
        library = type(value).__module__.partition(".")[0]
        if "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
            self._tag("palette", value.getpalette())
            pixels = value.tobytes()
            self._leaf(path, pixels, f"image {value.mode}{list(value.size)}", pixels, list(pixels[:_HEAD]))
        elif library == "pyarrow" and hasattr(value, "to_pylist"):  # a slice would pickle its whole buffer
            self._arrow(value, path)
        elif library == "pandas" and hasattr(value, "iloc"):  # its pickle depends on how it was put together
            self._pandas(value, path)
        elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and _is_named(value):
            self._scalar(value.__qualname__, path)
        else:
            self._tag("object", type(value).__name__)
            for part in _state_of(value, path):
                self._part_of(value, part, path)

    def _part_of(self, owner: Any, part: Any, path: str) -> None:
        """Pickle keeps slots in a sequence. That is hashed as any other, and its fields are named as users do."""
        if type(part) is tuple and len(part) == 2 and isinstance(part[1], dict) and hasattr(owner, "__slots__"):
            self._tag("sequence", 2)
            known = dict(self.fields)
            self.visit(part[0], path)
            self.fields = known if part[0] is None else self.fields
            self.visit(part[1], path)
        elif is_dataclass(owner) and type(part) is list and len(part) == len(fields(owner)) and not _are_scalars(part):
            self._tag("sequence", len(part))
            for field, item in zip(fields(owner), part, strict=True):
                self.visit(item, f"{path}.{field.name}")
        else:
            self.visit(part, path)

    def _leaf(self, path: str, value: Any, kind: str, data: Any, head: list[Any]) -> None:
        digest = xxh3_64_intdigest(data, seed=xxh3_64_intdigest(kind.encode()))
        self.whole.update(digest.to_bytes(8, "little"))
        name = _name(path)
        if name not in self.fields and len(self.fields) >= _MOST_FIELDS:
            name = "(other fields)"
        if self._watch:
            self._watch(name, value, digest)
        head = [item[:60] if isinstance(item, str | bytes) else item for item in head]
        if earlier := self.fields.get(name):
            digest = xxh3_64_intdigest(digest.to_bytes(8, "little"), seed=earlier.digest)
            kind, head = earlier.kind, [*earlier.head, *head][:_HEAD]
        self.fields[name] = Field(digest, kind, tuple(head))

    def _ignores(self, path: str) -> bool:
        names = [name for name in self._ignore if _is_called(path, name)]
        self.ignored.update(names)
        return bool(names)

    def _tag(self, *structure: object) -> None:
        self.whole.update(ascii(structure).encode())

    def _apart(self, value: Any, path: str) -> int:
        """The digest of a key or a member of a set."""
        if type(value) is str:
            return xxh3_64_intdigest(value.encode(errors="surrogatepass"))
        walk = _Walk(parents=self._parents)
        walk.visit(value, path)
        return walk.whole.intdigest()


def _are_scalars(items: Sequence[Any]) -> bool:
    return all(type(item) in _SCALARS for item in items)


def _is_plain_memory(array: Any) -> bool:
    odd = array.dtype.hasobject or array.dtype.names or array.dtype.char in "gGT"
    return not odd and not isinstance(array, numpy.ma.MaskedArray)


def _as_builtin(value: Any) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | PurePath | torch.dtype | torch.device) or type(value).__name__ == "UserString":
        return "".join(str(value))
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, float) else None


def _is_named(value: Any) -> bool:
    return isinstance(value, type) or ("<" not in value.__qualname__ and not getattr(value, "__closure__", None))


def _state_of(value: Any, path: str) -> list[Any]:
    """What pickle would store: that covers slots and native state, and refuses what is opaque."""
    try:
        if type(value) is object or isinstance(value, Iterator):
            raise TypeError
        reduced = value.__reduce_ex__(2)
    except Exception:
        raise _incomparable(path, f"a {type(value).__name__} has no contents to compare") from None
    if isinstance(reduced, str):
        return [reduced]
    arguments = [argument for argument in reduced[1] if not isinstance(argument, type)]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[2:5]]
    return [part for part in (arguments or None, *parts) if part is not None]


def _name(path: str) -> str:
    return path[1:] if path.startswith(".") else f"batch{path}"


def _is_called(path: str, name: str) -> bool:
    """By the whole name that messages show, or by its last keys."""
    return _name(path) == name or path.endswith((f".{name}", f"[{name!r}]"))


def _incomparable(path: str, reason: str) -> UsageError:
    return UsageError(
        f"field `{clipped(_name(path), 80)}` cannot be compared: {reason}; name it in ignore=, or leave it out"
    )
