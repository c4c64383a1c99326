"""Reduces a tensor to a sketch: a digest and a few of its values.

The training state is recorded as sketches, so that runs can be compared without keeping their tensors. A large tensor
is reduced on its own device, so only a small part of it is copied to the host.
"""

import numbers
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy
import torch
from xxhash import xxh3_64, xxh3_64_intdigest

from ...records.state import Sketch
from ...records.training import Weights

_VALUES = 16
_MOST_PARAMETERS = 16
_SUMS = 17  # in a projection. A prime, so that they do not line up with the tensor's rows
_WORDS_IN_A_ROW = 1021  # of 8 bytes each, for a digest. It is a prime for the same reason
_MOST_BYTES_HASHED_WHOLE = 1 << 20


def sketch(value: Any) -> Sketch | None:
    """Sketches this rank's part of a tensor, or a plain number. Returns None for anything else."""
    with suppress(
        AttributeError, TypeError, ValueError, RuntimeError, BufferError
    ):  # no tensor, or one without plain memory
        if isinstance(value, numbers.Real):  # a step count is a number or a tensor, depending on how it was saved
            value = torch.tensor(float(value))
        flat = local(value).reshape(-1)
        digest = _digest(flat.view(torch.uint8)) if len(flat) else 0
        stride = len(flat) // _VALUES | 1
        return Sketch(digest, len(flat), array("d", flat[::stride].tolist()))
    return None


def _digest(data: torch.Tensor) -> int:
    """Hashes a tensor's bytes. The result is the same on every device.

    A large tensor is laid out as a table of integers, of which only the sums of the rows and the columns are hashed.
    Such sums are exact in any order. They change with any changed value, and when values change places.
    """
    parts = [data]
    if len(data) > _MOST_BYTES_HASHED_WHOLE:
        if data.storage_offset() % 8:  # as in a slice of a larger buffer
            data = data.clone()
        rest = len(data) % (8 * _WORDS_IN_A_ROW)
        table = data[: len(data) - rest].view(torch.int64).view(-1, _WORDS_IN_A_ROW)
        parts = [table.sum(0), table.sum(1), data[len(data) - rest :]]
    digest = xxh3_64()
    for part in filter(torch.numel, parts):
        # Tensor.numpy() would forbid resizing the storage for good, and FSDP does that to free a gathered parameter.
        digest.update(numpy.from_dlpack(part.cpu()).data)
    return digest.intdigest()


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
    return summary._replace(projection=array("d", sums.tolist()), epsilon=epsilon)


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
            values = torch.cat([flat[:half], flat[half :: len(flat) // half + 1]]).tolist()
            shape = getattr(parameter, "ds_shape", parameter.shape)
            weights[f"{index}{list(shape)}"] = (flat.float().sum().item(), *values)
    return weights


def digest_of_weights(weights: Weights) -> int:
    return xxh3_64_intdigest(array("d", chain.from_iterable(weights.values())).tobytes())
