"""Runs each torch call on the CPU, and marks its result with the device that it would be on with real GPUs.

`machine` routes every torch call through `on_a_gpu`, so this code is hot. Code that runs inside such a call, as a
tensor subclass does, sees the CPU.

CUDA's autocast is imitated by the op lists in the docs of `torch.amp`. Ops compute in float32, which CPUs do far
faster, and only their results are cast down.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from ..patching.torch_internals import MODULE_TO, autocast_dtype
from . import generators
from .places import (
    CPU,
    Place,
    as_on_a_gpu,
    device_of,
    gpu_in,
    gpu_or_current,
    place_of,
    places_of,
    put_there,
    shares_memory,
)

Call = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

# What a tensor on a simulated GPU answers when it is asked where it is.
_ANSWERS: dict[str, Callable[[int], object]] = {
    "device": device_of,
    "is_cuda": lambda gpu: True,
    "is_cpu": lambda gpu: False,
    "get_device": lambda gpu: gpu,
}
# These do not depend on the device, and return no tensor.
_PLAIN = frozenset({"shape", "dtype", "ndim", "size", "dim", "numel", "requires_grad", "grad_fn", "item", "__len__"})
# These may move data to another device.
_MOVES = frozenset({"to", "cuda", "cpu", "type", "type_as", "as_tensor", "asarray"})
# On real GPUs, these refuse inputs that are on different devices.
_ARITHMETIC = re.compile(
    r"_*(foreach_|[ir])?(add|sub|mul|div|truediv|lerp|addcmul|addcdiv|maximum|minimum|matmul|cat|stack|linear|conv\dd)_*"
)

_HALVES = (torch.float16, torch.bfloat16)
# Under autocast, these ops return its dtype.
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
_AUTOCAST_OPS = _NARROWING | _WIDENING


def on_a_gpu(call: Call, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs `call(function, args, kwargs)` on the CPU, with the devices, dtypes and RNG that real GPUs would give.

    It is one long function because it runs for every torch call, and helpers would add to that cost.
    """
    name = _name_of(function)

    # Calls that compute nothing.
    if name in _PLAIN:
        return call(function, args, kwargs)
    if name in _ANSWERS and function is not torch.device:
        gpu = place_of(args[0]).gpu
        return call(function, args, kwargs) if gpu is None else _ANSWERS[name](gpu)
    if function is torch.device or function is MODULE_TO:  # they only read their arguments
        return call(function, (*map(_by_name, args[:1]), *args[1:]), _with(kwargs, device=_by_name))
    if name == "pin_memory":
        return args[0]
    if name == "type" and len(args) == 1 and not kwargs:
        type_name = call(function, args, kwargs)
        return type_name if place_of(args[0]).gpu is None else type_name.replace(".", ".cuda.", 1)

    # Work out where the results belong, and point the call at the CPU.
    device, function, args = _destination(name, function, args, kwargs)
    kwargs = _with(kwargs, device=_cpu_for_a_gpu, pin_memory=lambda _: False)
    inputs = _tensors((*args, *kwargs.values()))
    places = places_of(inputs)
    place = _place_of_results(places)
    if device is not None:
        place = place._replace(gpu=gpu_in(device))

    # Make the call.
    if any(input_place.is_loaded for input_place in places):
        _refuse_as_a_gpu_does(name, args, kwargs, inputs)
    if place.gpu is not None and name in _AUTOCAST_OPS:
        call = _autocast(name, call, inputs)
    if generators.may_draw(name):
        result = generators.draw(partial(call, function, args), kwargs, place.gpu)
    else:
        result = call(function, args, kwargs)

    # A real move to another device makes a copy, whereas one from the CPU to the CPU does not.
    changes_device = name in _MOVES and place.gpu != (places or [CPU])[0].gpu
    if changes_device and (not inputs or shares_memory(result, inputs[:1])):
        result = (result.data if is_lazy(result) else result).clone()

    # Mark the results with their device.
    if name.startswith("_foreach") and device is None:
        if isinstance(result, list | tuple):
            for *row, output in _rows((*args, result)):
                _mark_outputs([output], row, _place_of_results(places_of(row)))
    elif place != CPU:
        outputs = _tensors([result])
        if "pack" in name:  # the lengths of a packed sequence stay on the CPU
            outputs = outputs[:1]
        _mark_outputs(outputs, inputs, place)
    return result


def _destination(name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> tuple[Any, Any, tuple[Any, ...]]:
    """Returns the device that a call asks for, or None, and the function and arguments that ask for the CPU instead."""
    device = kwargs.get("device")
    target = args[1] if len(args) > 1 else None
    if name == "cuda":
        return gpu_or_current(device if target is None else target), torch.Tensor.to, args[:1]
    if name == "cpu":
        return "cpu", function, args
    if name in ("to", "type_as") and isinstance(target, torch.Tensor):
        return device_of(place_of(target).gpu), function, args
    if name == "to" and isinstance(target, int | str | torch.device):
        return target, function, (args[0], _cpu_for_a_gpu(target), *args[2:])
    if name == "type" and isinstance(target, str | type):
        type_name = target if isinstance(target, str) else f"{target.__module__}.{target.__name__}"
        device = "cuda" if ".cuda." in type_name else "cpu"
        return device, function, (args[0], type_name.replace(".cuda.", "."), *args[2:])
    return device, function, args


def _place_of_results(places: Sequence[Place]) -> Place:
    """Results are on the first GPU among their inputs' places, and count as loaded only if all inputs do."""
    gpu = next((place.gpu for place in places if place.gpu is not None), None)
    return Place(gpu, bool(places) and all(place.is_loaded for place in places))


def _mark_outputs(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], place: Place) -> None:
    """Marks new tensors with `place`. Views of the inputs, and tensors changed in place, stay where they are."""
    pairs = zip(outputs, places_of(outputs), strict=True)
    put_there([output for output, old_place in pairs if old_place is CPU and not shares_memory(output, inputs)], place)


def _refuse_as_a_gpu_does(name: str, args: tuple[Any, ...], kwargs: Any, inputs: list[torch.Tensor]) -> None:
    """Raises the error that a real GPU would for `.numpy()` on a GPU tensor, or for arithmetic across devices.

    This applies only to calls with an input that was loaded from a file, because only then is its device certain. A
    tensor from a hook or from native code may be on a GPU without our knowing.
    """
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        gpu = place_of(args[0]).gpu
        if gpu is not None:
            message = f"can't convert cuda:{gpu} device type tensor to numpy. Use Tensor.cpu() first"
            raise as_on_a_gpu(TypeError(message))
    if not _ARITHMETIC.fullmatch(name):
        return
    rows = _rows(args) if "foreach" in name else [inputs]
    for row in rows:
        places = places_of(tensor for tensor in row if tensor.ndim and tensor.numel())
        if Place(None, is_loaded=True) not in places:
            continue
        gpu = _place_of_results(places).gpu
        if gpu is not None:
            raise as_on_a_gpu(
                RuntimeError(f"Expected all tensors to be on the same device, but found cuda:{gpu} and cpu, as loaded")
            )


def _rows(args: Sequence[Any]) -> Iterator[tuple[torch.Tensor, ...]]:
    """Groups the tensors that a `_foreach` function combines: the first of each list, then the second, and so on."""
    columns = []
    for argument in args:
        if isinstance(argument, list | tuple):
            tensors = _tensors(argument)
            if tensors:
                columns.append(tensors)
    return zip(*columns, strict=False)


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    """Collects the tensors in nested lists and tuples. A list that starts with a number is not searched."""
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
            tensors += _tensors(value)
    return tensors


def _with(kwargs: dict[str, Any], **changes: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns a copy of `kwargs` in which each value that `changes` names has gone through that function."""
    return {key: changes[key](value) if key in changes else value for key, value in kwargs.items()}


def _by_name(device: Any) -> Any:
    """Spells a bare GPU index as "cuda:N"."""
    return f"cuda:{device}" if type(device) is int else device


def _cpu_for_a_gpu(device: Any) -> Any:
    return device if gpu_in(device) is None else "cpu"


@cache
def _name_of(function: Any) -> str:
    """Returns the name of a torch function without its overload, or that of the attribute for an attribute's getter."""
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    return str(name).partition(".")[0]


def _autocast(name: str, call: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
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
