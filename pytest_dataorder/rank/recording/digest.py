"""Hashes a batch, as a whole and field by field. Contents, shape and dtype count; key order and memory layout do not.

`digest_of` is the way in. A `_Walk` holds the running hashes and takes containers apart. The functions after it handle
tensors, arrays, images, tables, and objects whose state pickle can read.

Order locks store these digests, so everything that this module feeds to the hashes is part of the lock format.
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

from ...errors import UsageError
from ...patching.torch_internals import is_wrapper
from ...records.history import Field
from ...records.words import clipped

DEEPEST = 100

_HEAD = 8  # values of a field that messages can show
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_FIELDS = 64

Watcher = Callable[[str, Any, int], None]  # is called with each leaf's field name, its value and its digest

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NUMPY_DTYPES = {
    getattr(torch, name): name
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}


class Digest(NamedTuple):
    """Holds the hashes of one batch. Runs are compared by `whole`, and locks store `locked`."""

    whole: int
    fields: dict[str, Field]
    ignored: set[str]  # the names to ignore that the batch had
    locked: int  # without the details that lock format 1 does not cover: see `_Walk.finer_point`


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


class _Walk:
    """Collects the hashes of one batch. A `path` says where a value lies in the batch, such as `.inputs[0]`."""

    def __init__(
        self, ignore: Sequence[str] = (), watch: Watcher | None = None, parents: list[int] | None = None
    ) -> None:
        self.whole = xxh3_64()
        self.fields: dict[str, Field] = {}
        self.ignored: set[str] = set()
        self.finer: list[int] = []  # the digests from `finer_point`
        self.ignore, self.watch = ignore, watch
        self.parents = [] if parents is None else parents  # the ids of the containers being visited

    def visit(self, value: Any, path: str) -> None:
        """Hashes a value in the way that suits its type."""
        if self.ignore and path and self.ignores(path):
            return
        if type(value) in _SCALARS:
            self.scalar(value, path)
        elif isinstance(value, torch.Tensor):
            _visit_tensor(self, value, path)
        elif isinstance(value, numpy.ndarray | numpy.generic) and _is_plain_memory(value):
            _visit_array(self, numpy.asarray(value), str(value.dtype), path)
        else:
            if id(value) in self.parents:
                raise _incomparable(path, "it contains itself (the batch is cyclic)")
            if len(self.parents) >= DEEPEST:
                raise _incomparable(path, f"it is nested more than {DEEPEST} levels deep")
            self.parents.append(id(value))
            self._container(value, path)
            self.parents.pop()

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
            head = [*earlier.head, *head][:_HEAD]
        self.fields[name] = Field(digest, kind, tuple(head))

    def tag(self, *structure: object) -> None:
        """Hashes a description of structure, such as a list's length, into the batch's digest but into no field."""
        self.whole.update(ascii(structure).encode())

    def finer_point(self, value: Any, path: str) -> None:
        """Hashes a detail that lock format 1 does not cover. It counts when runs are compared, but not in a lock."""
        walk = _Walk(self.ignore, parents=self.parents)
        walk.visit(value, path)
        self.finer += [walk.whole.intdigest(), *walk.finer]
        self.fields = {**walk.fields, **self.fields}
        self.ignored |= walk.ignored

    def apart(self, value: Any, path: str) -> int:
        """Returns the digest of a mapping's key or a set's member, without adding it to this walk."""
        if type(value) is str:
            return xxh3_64_intdigest(value.encode(errors="surrogatepass"))
        walk = _Walk(parents=self.parents)
        walk.visit(value, path)
        return walk.whole.intdigest()

    def ignores(self, path: str) -> bool:
        """True if `ignore` names the field at `path`. The names that match are noted in `ignored`."""
        names = [name for name in self.ignore if _is_called(path, name)]
        self.ignored.update(names)
        return bool(names)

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
            _visit_odd_array(self, value, path)
        else:
            _visit_object(self, value, path)

    def _mapping(self, mapping: Mapping[Any, Any], path: str) -> None:
        # Sorted by the digest of the key, so that the order of the keys does not count.
        entries = [(self.apart(key, path), key, value) for key, value in mapping.items()]
        entries.sort(key=itemgetter(0))
        self.tag("mapping", [digest for digest, _, _ in entries])
        for _, key, value in entries:
            if isinstance(key, str) and key.isidentifier():
                self.visit(value, f"{path}.{key}")
            else:
                label = clipped(repr(key), 40) if type(key) in _SCALARS else "*"
                self.visit(value, f"{path}[{label}]")

    def _sequence(self, items: Sequence[Any], path: str) -> None:
        self.tag("sequence", len(items))
        if _are_scalars(items):
            # A record of plain values is one field, so its items are left out by their index.
            if self.ignore:
                values = [item for index, item in enumerate(items) if not self.ignores(f"{path}[{index}]")]
            else:
                values = list(items)
            self.leaf(path, values, f"list[{len(values)}]", ascii(values).encode(), values[:_HEAD])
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


def _are_scalars(items: Sequence[Any]) -> bool:
    return all(type(item) in _SCALARS for item in items)


def _incomparable(path: str, reason: str) -> UsageError:
    return UsageError(
        f"field `{clipped(_name(path), 80)}` cannot be compared: {reason}; name it in ignore=, or leave it out"
    )


def _name(path: str) -> str:
    return path[1:] if path.startswith(".") else f"batch{path}"


def _is_called(path: str, name: str) -> bool:
    """True if `name` is the field's whole name as messages show it, or its last keys."""
    return _name(path) == name or path.endswith((f".{name}", f"[{name!r}]"))


def _visit_tensor(walk: _Walk, tensor: torch.Tensor, path: str) -> None:
    """Hashes a tensor of any layout or subclass. Of a DTensor, only this rank's shard counts."""
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    if isinstance(tensor, torch.masked.MaskedTensor):
        mask = tensor.get_mask().to_dense()  # type: ignore[no-untyped-call]
        walk.visit({"mask": mask, "values": tensor.get_data().to_dense()[mask]}, path)  # type: ignore[no-untyped-call]
        return
    if is_wrapper(tensor):
        walk.tag("wrapper", type(tensor).__name__, tuple(tensor.shape), str(tensor.dtype))
        inner = {name: part for name, part in vars(tensor).items() if torch.is_tensor(part)}
        if not inner:
            raise _incomparable(path, f"a {type(tensor).__name__} does not show its data")
        walk.visit(inner, path)
        _visit_attributes(walk, tensor, path)
        return
    if type(tensor) is not torch.Tensor:
        _visit_attributes(walk, tensor, path)
    if tensor.is_meta:
        raise _incomparable(path, "a tensor on the meta device holds no data")
    if tensor.is_nested:
        walk.tag("nested", str(tensor.dtype))
        walk.visit(tensor.unbind(), path)
    elif tensor.is_quantized or tensor.is_mkldnn:
        walk.tag("packed", str(tensor.dtype))
        _visit_tensor(walk, tensor.dequantize() if tensor.is_quantized else tensor.to_dense(), path)
    elif tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse_coo().coalesce()  # type: ignore[no-untyped-call]
        walk.tag("sparse", tuple(tensor.shape))
        walk.visit({"indices": entries.indices(), "values": entries.values()}, path)
    elif tensor.dtype in _NUMPY_DTYPES:
        _visit_array(walk, tensor.numpy(force=True), _NUMPY_DTYPES[tensor.dtype], path)
    else:
        # numpy may lack this dtype, as it does bfloat16, so the bits are hashed as integers of the same width.
        dense = tensor.detach().cpu().resolve_conj().resolve_neg()
        bits = dense.view(_SAME_WIDTH[dense.element_size()]).numpy()
        converts = dense.is_floating_point() and "float4" not in str(dense.dtype)
        shown = dense.float().numpy() if converts and walk.watch else bits
        head = dense.flatten()[:_HEAD].tolist() if converts else None
        _visit_array(walk, bits, str(dense.dtype).removeprefix("torch."), path, shown, head)


def _visit_array(
    walk: _Walk, array: Any, dtype: str, path: str, shown: Any = None, head: list[Any] | None = None
) -> None:
    """Hashes an array's bytes as one leaf.

    If given, `shown` is what the watcher gets instead of the array, and `head` is the first values for messages.
    """
    flat = numpy.ascontiguousarray(array).reshape(-1)
    data = flat.view(numpy.uint8) if flat.nbytes else b""
    head = flat[:_HEAD].tolist() if head is None else head
    walk.leaf(path, array if shown is None else shown, f"{dtype}{list(array.shape)}", data, head)


def _visit_odd_array(walk: _Walk, array: Any, path: str) -> None:
    """Hashes an array by its values, because its memory holds pointers, padding or masked leftovers."""
    walk.tag("array", str(array.dtype), array.shape)
    if isinstance(array, numpy.ma.MaskedArray):
        walk.visit({"mask": numpy.ma.getmaskarray(array), "values": numpy.asarray(array.compressed())}, path)
    elif array.dtype.names:
        walk.visit({name: array[name] for name in array.dtype.names}, path)
    else:
        walk.visit([str(item) if array.dtype.char in "gG" else item for item in numpy.ravel(array)], path)


def _is_plain_memory(array: Any) -> bool:
    """True if the array's bytes are exactly its values, so that they can be hashed as they are."""
    odd = array.dtype.hasobject or array.dtype.names or array.dtype.char in "gGT"
    return not odd and not isinstance(array, numpy.ma.MaskedArray)


def _visit_attributes(walk: _Walk, tensor: torch.Tensor, path: str) -> None:
    """Hashes the public attributes of a tensor subclass that are not tensors. They do not count in a lock."""
    for name, value in sorted(vars(tensor).items()):
        if not name.startswith("_") and not torch.is_tensor(value):
            with suppress(UsageError):
                walk.finer_point(value, f"{path}.{name}")


def _visit_object(walk: _Walk, value: Any, path: str) -> None:
    library = type(value).__module__.partition(".")[0]
    if "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        walk.tag("palette", value.getpalette())
        pixels = value.tobytes()
        walk.leaf(path, pixels, f"image {value.mode}{list(value.size)}", pixels, list(pixels[:_HEAD]))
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


def _visit_arrow(walk: _Walk, value: Any, path: str) -> None:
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


def _visit_pandas(walk: _Walk, value: Any, path: str) -> None:
    columns = list(value.items()) if value.ndim == 2 else [(value.name, value)]
    walk.visit([value.index.to_numpy(), [{name: column.to_numpy()} for name, column in columns]], path)
    for name, column in columns:
        if column.dtype.kind in "iu" and column.hasnans:  # `to_numpy` rounded these integers to floats
            walk.finer_point({name: column.dropna().tolist()}, f"{path}[1][*]")


def _visit_pickled_part(walk: _Walk, owner: Any, part: Any, path: str) -> None:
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
    elif is_dataclass(owner) and type(part) is list and len(part) == len(fields(owner)) and not _are_scalars(part):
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
        raise _incomparable(path, f"a {type(value).__name__} has no contents to compare") from None
    if isinstance(reduced, str):
        return [reduced]
    arguments = [argument for argument in reduced[1] if not isinstance(argument, type)]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced[2:5]]
    return [part for part in (arguments or None, *parts) if part is not None]
