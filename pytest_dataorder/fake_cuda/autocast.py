"""Imitates CUDA's autocast on a simulated GPU, following the op lists in the docs of `torch.amp`.

`calls.on_a_gpu` applies it. Ops compute in float32, which CPUs do far faster, and only their results are cast down.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..patching.torch_internals import autocast_dtype

_HALVES = (torch.float16, torch.bfloat16)
# These ops return autocast's dtype.
_NARROWING = frozenset(
    {
        *("__matmul__", "matmul", "mm", "bmm", "mv", "addmm", "addbmm", "baddbmm", "addmv", "addr", "einsum", "linear"),
        *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "prelu"),
        *("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
        *("scaled_dot_product_attention", "multi_head_attention_forward", "chain_matmul", "linalg_multi_dot"),
    }
)
# These ops return float32. On a real GPU, those from "addcdiv" on return the widest dtype of their inputs.
_WIDENING = frozenset(
    {
        *("__pow__", "__rdiv__", "__rpow__", "__rtruediv__", "acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp"),
        *("expm1", "log", "log10", "log1p", "log2", "pow", "reciprocal", "rsqrt", "softplus", "logsumexp", "renorm"),
        *("sum", "prod", "cumsum", "cumprod", "norm", "normalize", "dist", "cdist", "pdist", "cosine_similarity"),
        *("softmax", "softmin", "log_softmax", "layer_norm", "group_norm", "interpolate", "cross_entropy", "kl_div"),
        *("binary_cross_entropy_with_logits", "cosine_embedding_loss", "hinge_embedding_loss", "huber_loss"),
        *("l1_loss", "margin_ranking_loss", "mse_loss", "multi_margin_loss", "multilabel_margin_loss", "nll_loss"),
        *("poisson_nll_loss", "smooth_l1_loss", "soft_margin_loss", "triplet_margin_loss", "ctc_loss"),
        *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "grid_sample", "index_put", "scatter_add"),
        "tensordot",
    }
)
AFFECTED = _NARROWING | _WIDENING


def autocast(name: str, call: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
    """Wraps `call(function, args, kwargs)` so that the op `name` returns the dtype that it would on a GPU.

    Outside autocast, the narrowing ops of a float16 model are computed in float32 too.
    """
    dtype = autocast_dtype()
    input_dtypes = {tensor.dtype for tensor in inputs}
    if dtype is None and name in _NARROWING and input_dtypes == {torch.float16}:
        dtype = torch.float16
    if dtype is None:
        return call

    def cast(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs or "dtype" in kwargs:
            return call(function, args, kwargs)
        widened = {key: _cast(value, _HALVES, torch.float32) for key, value in kwargs.items()}
        result = call(function, _cast(args, _HALVES, torch.float32), widened)
        return _cast(result, (torch.float32,), dtype) if name in _NARROWING else result

    return cast


def _cast(value: Any, from_dtypes: tuple[torch.dtype, ...], dtype: torch.dtype) -> Any:
    """Casts each tensor in `value` that has one of `from_dtypes`, also inside lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)(_cast(item, from_dtypes, dtype) for item in value)
    return value.to(dtype) if isinstance(value, torch.Tensor) and value.dtype in from_dtypes else value
