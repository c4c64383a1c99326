"""Carries out a call into torch on the CPU, and says of its result that it is where a GPU would have left it.

Code that runs beneath such a call, as a tensor subclass does, sees the CPU.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from ..patching.torch_internals import MODULE_TO
from . import autocast, generators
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

_ANSWERS: dict[str, Callable[[int], object]] = {
    "device": device_of,
    "is_cuda": lambda gpu: True,
    "is_cpu": lambda gpu: False,
    "get_device": lambda gpu: gpu,
}
_PLAIN = frozenset({"shape", "dtype", "ndim", "size", "dim", "numel", "requires_grad", "grad_fn", "item", "__len__"})
_MOVES = frozenset({"to", "cuda", "cpu", "type", "type_as", "as_tensor", "asarray"})
_ARITHMETIC = re.compile(
    r"_*(foreach_|[ir])?(add|sub|mul|div|truediv|lerp|addcmul|addcdiv|maximum|minimum|matmul|cat|stack|linear|conv\dd)_*"
)


def on_a_gpu(call: Call, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = _name_of(function)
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
        return call(function, args, kwargs).replace(".", "." if place_of(args[0]).gpu is None else ".cuda.", 1)
    device, function, args = _destination(name, function, args, kwargs)
    kwargs = _with(kwargs, device=_cpu_for_a_gpu, pin_memory=lambda _: False)
    inputs = _tensors((*args, *kwargs.values()))
    places = places_of(inputs)
    place = _place_of_results(places)
    if device is not None:
        place = place._replace(gpu=gpu_in(device))
    if any(each.is_loaded for each in places):
        _refuse_as_a_gpu_does(name, args, kwargs, inputs)
    if place.gpu is not None and name in autocast.AFFECTED:
        call = autocast.autocast(name, call, inputs)
    if generators.may_draw(name):
        result = generators.draw(partial(call, function, args), kwargs, place.gpu)
    else:
        result = call(function, args, kwargs)
    if name in _MOVES and place.gpu != (places or [CPU])[0].gpu and (not inputs or shares_memory(result, inputs[:1])):
        result = (result.data if is_lazy(result) else result).clone()
    if name.startswith("_foreach") and device is None:
        for *row, output in _rows((*args, result)) if isinstance(result, list | tuple) else ():
            _settle([output], row, _place_of_results(places_of(row)))
    elif place != CPU:
        _settle(_tensors([result])[: 1 if "pack" in name else None], inputs, place)  # lengths stay on the CPU
    return result


def _destination(name: str, function: Any, args: tuple[Any, ...], kwargs: Any) -> tuple[Any, Any, tuple[Any, ...]]:
    """The device that a call names, if any, and the call with the CPU in its place."""
    device, given = kwargs.get("device"), args[1] if len(args) > 1 else None
    if name == "cuda":
        return gpu_or_current(device if given is None else given), torch.Tensor.to, args[:1]
    if name == "cpu":
        return "cpu", function, args
    if name in ("to", "type_as") and isinstance(given, torch.Tensor):
        return device_of(place_of(given).gpu), function, args
    if name == "to" and isinstance(given, int | str | torch.device):
        return given, function, (args[0], _cpu_for_a_gpu(given), *args[2:])
    if name == "type" and isinstance(given, str | type):
        kind = given if isinstance(given, str) else f"{given.__module__}.{given.__name__}"
        return "cuda" if ".cuda." in kind else "cpu", function, (args[0], kind.replace(".cuda.", "."), *args[2:])
    return device, function, args


def _place_of_results(places: Sequence[Place]) -> Place:
    gpu = next((each.gpu for each in places if each.gpu is not None), None)
    return Place(gpu, bool(places) and all(each.is_loaded for each in places))


def _settle(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], place: Place) -> None:
    """A view stays where it is, and so does what was changed in place."""
    pairs = zip(outputs, places_of(outputs), strict=True)
    put_there([each for each, old in pairs if old is CPU and not shares_memory(each, inputs)], place)


def _refuse_as_a_gpu_does(name: str, args: tuple[Any, ...], kwargs: Any, inputs: list[torch.Tensor]) -> None:
    """Only over what was loaded: a tensor from a hook or from native code may be on a GPU without our knowing."""
    if name in ("numpy", "__array__") and not kwargs.get("force") and (gpu := place_of(args[0]).gpu) is not None:
        raise as_on_a_gpu(TypeError(f"can't convert cuda:{gpu} device type tensor to numpy. Use Tensor.cpu() first"))
    for row in () if not _ARITHMETIC.fullmatch(name) else _rows(args) if "foreach" in name else [inputs]:
        places = places_of(each for each in row if each.ndim and each.numel())
        if Place(None, is_loaded=True) in places and (gpu := _place_of_results(places).gpu) is not None:
            raise as_on_a_gpu(
                RuntimeError(f"Expected all tensors to be on the same device, but found cuda:{gpu} and cpu, as loaded")
            )


def _rows(args: Sequence[Any]) -> Iterator[tuple[torch.Tensor, ...]]:
    """A `_foreach` function works through its lists side by side."""
    return zip(
        *(tensors for each in args if isinstance(each, list | tuple) and (tensors := _tensors(each))), strict=False
    )


def _tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
            found += _tensors(value)
    return found


def _with(kwargs: dict[str, Any], **changes: Callable[[Any], Any]) -> dict[str, Any]:
    return {key: changes[key](value) if key in changes else value for key, value in kwargs.items()}


def _by_name(device: Any) -> Any:
    return f"cuda:{device}" if type(device) is int else device


def _cpu_for_a_gpu(device: Any) -> Any:
    return device if gpu_in(device) is None else "cpu"


@cache
def _name_of(function: Any) -> str:
    """For the getter of an attribute, that of the attribute."""
    name = getattr(function, "__name__", "")
    return str(getattr(function.__self__, "__name__", "") if name == "__get__" else name).partition(".")[0]
