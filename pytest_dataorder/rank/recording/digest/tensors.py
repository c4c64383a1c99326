"""Hashes tensors and numpy arrays of any layout, for the walk in `digest/__init__.py`.

What is hashed here is part of the lock format.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy
import torch

from ....errors import UsageError
from ....patching.torch_internals import is_wrapper
from .walk import HEAD, Walk, incomparable

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NUMPY_DTYPES = {
    getattr(torch, name): name
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}


def visit_tensor(walk: Walk, tensor: torch.Tensor, path: str) -> None:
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
            raise incomparable(path, f"a {type(tensor).__name__} does not show its data")
        walk.visit(inner, path)
        _visit_attributes(walk, tensor, path)
        return
    if type(tensor) is not torch.Tensor:
        _visit_attributes(walk, tensor, path)
    if tensor.is_meta:
        raise incomparable(path, "a tensor on the meta device holds no data")
    if tensor.is_nested:
        walk.tag("nested", str(tensor.dtype))
        walk.visit(tensor.unbind(), path)
    elif tensor.is_quantized or tensor.is_mkldnn:
        walk.tag("packed", str(tensor.dtype))
        visit_tensor(walk, tensor.dequantize() if tensor.is_quantized else tensor.to_dense(), path)
    elif tensor.layout != torch.strided:
        entries = tensor.detach().to_sparse_coo().coalesce()  # type: ignore[no-untyped-call]
        walk.tag("sparse", tuple(tensor.shape))
        walk.visit({"indices": entries.indices(), "values": entries.values()}, path)
    elif tensor.dtype in _NUMPY_DTYPES:
        visit_array(walk, tensor.numpy(force=True), _NUMPY_DTYPES[tensor.dtype], path)
    else:
        # numpy may lack this dtype, as it does bfloat16, so the bits are hashed as integers of the same width.
        dense = tensor.detach().cpu().resolve_conj().resolve_neg()
        bits = dense.view(_SAME_WIDTH[dense.element_size()]).numpy()
        converts = dense.is_floating_point() and "float4" not in str(dense.dtype)
        shown = dense.float().numpy() if converts and walk.watch else bits
        head = dense.flatten()[:HEAD].tolist() if converts else None
        visit_array(walk, bits, str(dense.dtype).removeprefix("torch."), path, shown, head)


def visit_array(
    walk: Walk, array: Any, dtype: str, path: str, shown: Any = None, head: list[Any] | None = None
) -> None:
    """Hashes an array's bytes as one leaf.

    If given, `shown` is what the watcher gets instead of the array, and `head` is the first values for messages.
    """
    flat = numpy.ascontiguousarray(array).reshape(-1)
    data = flat.view(numpy.uint8) if flat.nbytes else b""
    head = flat[:HEAD].tolist() if head is None else head
    walk.leaf(path, array if shown is None else shown, f"{dtype}{list(array.shape)}", data, head)


def visit_odd_array(walk: Walk, array: Any, path: str) -> None:
    """Hashes an array by its values, because its memory holds pointers, padding or masked leftovers."""
    walk.tag("array", str(array.dtype), array.shape)
    if isinstance(array, numpy.ma.MaskedArray):
        walk.visit({"mask": numpy.ma.getmaskarray(array), "values": numpy.asarray(array.compressed())}, path)
    elif array.dtype.names:
        walk.visit({name: array[name] for name in array.dtype.names}, path)
    else:
        walk.visit([str(item) if array.dtype.char in "gG" else item for item in numpy.ravel(array)], path)


def is_plain_memory(array: Any) -> bool:
    """True if the array's bytes are exactly its values, so that they can be hashed as they are."""
    odd = array.dtype.hasobject or array.dtype.names or array.dtype.char in "gGT"
    return not odd and not isinstance(array, numpy.ma.MaskedArray)


def _visit_attributes(walk: Walk, tensor: torch.Tensor, path: str) -> None:
    """Hashes the public attributes of a tensor subclass that are not tensors. They do not count in a lock."""
    for name, value in sorted(vars(tensor).items()):
        if not name.startswith("_") and not torch.is_tensor(value):
            with suppress(UsageError):
                walk.finer_point(value, f"{path}.{name}")
