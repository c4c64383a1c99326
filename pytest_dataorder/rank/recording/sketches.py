"""A few numbers that stand for a tensor."""

import numbers
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import torch
from xxhash import xxh3_64_intdigest

from ...records.state import Sketch
from ...records.training import Weights

_VALUES = 16
_MOST_PARAMETERS = 16


def sketch(value: Any) -> Sketch | None:
    with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # no tensor, or one without plain memory
        if isinstance(value, numbers.Real):  # a step count is a number or a tensor, depending on how it was saved
            value = torch.tensor(float(value))
        flat = local(value).reshape(-1)
        digest = xxh3_64_intdigest(flat.view(torch.uint8).numpy(force=True)) if len(flat) else 0
        return Sketch(digest, len(flat), tuple(flat[:: len(flat) // _VALUES | 1].tolist()))
    return None


def sketches(values: Iterable[tuple[Any, Any]]) -> dict[str, Sketch]:
    return {str(name): found for name, value in values if (found := sketch(value))}


def local(tensor: Any) -> Any:
    """This rank's part, as plain real numbers."""
    tensor = (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach()
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def weights_of(parameters: Sequence[torch.Tensor]) -> Weights:
    """Enough to know one step from another. A parameter's start stays rank 0's however it is sharded."""
    found, half = {}, _VALUES // 2
    for index in range(0, len(parameters), -(-len(parameters) // _MOST_PARAMETERS) or 1):
        parameter = parameters[index]
        if not (torch.nn.parameter.is_lazy(parameter) or parameter.is_meta) and parameter.is_floating_point():
            flat = local(parameter).reshape(-1)
            values = flat[:half].tolist() + flat[half :: len(flat) // half + 1].tolist()
            found[f"{index}{list(parameter.shape)}"] = (flat.float().sum().item(), *values)
    return found
