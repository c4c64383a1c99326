"""Reduces a tensor to a sketch: a digest and a few of its values.

The training state is recorded as sketches, so that runs can be compared without keeping their tensors.
"""

import numbers
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy
import torch
from xxhash import xxh3_64_intdigest

from ...records.state import Sketch
from ...records.training import Weights

_VALUES = 16
_MOST_PARAMETERS = 16
_SUMS = 17  # in a projection. A prime, so that they do not line up with the tensor's rows


def sketch(value: Any) -> Sketch | None:
    """Sketches this rank's part of a tensor, or a plain number. Returns None for anything else."""
    with suppress(
        AttributeError, TypeError, ValueError, RuntimeError, BufferError
    ):  # no tensor, or one without plain memory
        if isinstance(value, numbers.Real):  # a step count is a number or a tensor, depending on how it was saved
            value = torch.tensor(float(value))
        flat = local(value).reshape(-1)
        # Tensor.numpy() would forbid resizing the storage for good, and FSDP does that to free a gathered parameter.
        digest = xxh3_64_intdigest(numpy.from_dlpack(flat.view(torch.uint8).cpu()).data) if len(flat) else 0
        stride = len(flat) // _VALUES | 1
        return Sketch(digest, len(flat), tuple(flat[::stride].tolist()))
    return None


def measured(tensor: Any) -> Sketch | None:
    """Like `sketch`, with a projection by which to measure the distance to another tensor."""
    summary = sketch(tensor) if tensor is not None else None
    if summary is None or not (flat := local(tensor).reshape(-1)).is_floating_point():
        return summary
    epsilon = torch.finfo(flat.dtype).eps
    flat = flat.float()
    rows, rest = divmod(len(flat), _SUMS)
    sums = flat.new_zeros(_SUMS)
    sums[:rest] = flat[rows * _SUMS :]
    if rows:
        sums.addmv_(flat[: rows * _SUMS].view(rows, _SUMS).T, _signs(rows, flat.device))  # in place, so no autocast
    return summary._replace(projection=tuple(sums.tolist()), epsilon=epsilon)


@lru_cache(64)
def _signs(count: int, device: torch.device) -> torch.Tensor:
    """Returns +1 or -1 for each index, by a hash. An RNG would show up as the job's own use of random numbers."""
    mixed = torch.arange(count, device=device) * 0x61C88647 % 2**31
    mixed = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D
    return ((mixed >> 30) & 1).float() * 2 - 1


def sketches(values: Iterable[tuple[Any, Any]]) -> dict[str, Sketch]:
    """Sketches named values, and leaves out those that cannot be sketched."""
    return {str(name): value_sketch for name, value in values if (value_sketch := sketch(value))}


def local(tensor: Any) -> Any:
    """Returns this rank's shard of a tensor as a detached, dense tensor of real numbers."""
    tensor = getattr(tensor, "ds_tensor", tensor)  # ZeRO-3 leaves a parameter itself empty between its uses
    tensor = (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach()
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def weights_of(parameters: Sequence[torch.Tensor]) -> Weights:
    """Samples enough of the weights to tell one step from another: a sum and a few values of some parameters.

    Half of the values come from the start of a parameter, which stays on rank 0 however it is sharded.
    """
    weights = {}
    half = _VALUES // 2
    stride = -(-len(parameters) // _MOST_PARAMETERS) or 1  # rounded up
    for index in range(0, len(parameters), stride):
        parameter = parameters[index]
        if not (torch.nn.parameter.is_lazy(parameter) or parameter.is_meta) and parameter.is_floating_point():
            flat = local(parameter).reshape(-1)
            values = flat[:half].tolist() + flat[half :: len(flat) // half + 1].tolist()
            shape = getattr(parameter, "ds_shape", parameter.shape)
            weights[f"{index}{list(shape)}"] = (flat.float().sum().item(), *values)
    return weights
