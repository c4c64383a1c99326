"""A few numbers by which the weights of one step are known from those of another."""

from collections.abc import Sequence

import torch

from ...model.training import Weights

_MOST_PARAMETERS = 16
_VALUES = 8  # from a parameter's start, which stays rank 0's however it is sharded, and as many from all over it


def sketch(parameters: Sequence[torch.Tensor]) -> Weights:
    stride = -(-len(parameters) // _MOST_PARAMETERS) or 1
    found = {}
    for index in range(0, len(parameters), stride):
        parameter = parameters[index]
        if torch.nn.parameter.is_lazy(parameter) or parameter.is_meta or not parameter.is_floating_point():
            continue
        flat = (parameter.to_local() if hasattr(parameter, "to_local") else parameter).detach().reshape(-1)
        spread = flat[_VALUES :: len(flat) // _VALUES + 1]
        found[f"{index}{list(parameter.shape)}"] = (
            flat.float().sum().item(),
            *flat[:_VALUES].tolist(),
            *spread.tolist(),
        )
    return found
