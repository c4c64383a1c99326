"""Gives the CPU to whoever asks torch for a GPU."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from ...model.libraries import is_library
from ..recorder import Recorder
from ..torch_internals import MODULE_TO, unsync_batch_norm
from . import lightning, transformers
from .cuda import stand_ins

_MOVES = (torch.Tensor.cuda, torch.Tensor.pin_memory)
_TAKE_A_DEVICE = (torch.Tensor.to, MODULE_TO)


class OnCpu(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._facts = recorder.facts
        self.after: Callable[[Any, tuple[Any, ...]], None] | None = None  # hears of each result and its arguments
        self._has_no_gpu = not torch.cuda.is_available()  # torchrun leaves them visible
        if self._has_no_gpu:
            self._patch_cuda(recorder.plan.ranks)
            self._patch_distributed()
            lightning.use_cpus(recorder.plan.ranks, self._note)
            transformers.use_cpus(self._note)

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._has_no_gpu:
            if func in _MOVES:
                self._note()
                return args[0]
            if func in _TAKE_A_DEVICE or (func is torch.device and not _is_called_by_a_library()):
                args = self._with_cpu(func, args)
            if self._is_gpu(kwargs.get("device")):
                kwargs = {**kwargs, "device": "cpu"}
            if kwargs.get("pin_memory"):
                self._note()
                kwargs = {**kwargs, "pin_memory": False}
        result = func(*args, **kwargs)
        if self.after:
            self.after(result, args)
        return result

    def again(self) -> AbstractContextManager[Any]:
        """torch suspends a mode during a call that went through it, such as a backward pass that recomputes."""
        return self if self._facts.on_cpu else nullcontext()

    def _note(self) -> None:
        self._facts.on_cpu = True

    def _is_gpu(self, device: Any) -> bool:
        if is_gpu := type(device) is int or (isinstance(device, str | torch.device) and "cuda" in str(device)):
            self._note()
        return is_gpu

    def _with_cpu(self, func: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        at = int(func is torch.Tensor.to)
        if len(args) <= at or not self._is_gpu(args[at]):
            return args
        return ("cpu",) if func is torch.device else (*args[:at], "cpu", *args[at + 1 :])

    def _patch_cuda(self, ranks: int) -> None:
        def for_users(real: Any, stand_in: Any) -> Any:
            @wraps(real)
            def call(*args: Any, **kwargs: Any) -> Any:
                if _is_called_by_a_library():
                    return real(*args, **kwargs)
                self._note()
                return stand_in(*args, **kwargs)

            return call

        for (owner, name), stand_in in stand_ins(ranks).items():
            if real := getattr(owner, name, None):
                setattr(owner, name, _in_place_of(real, for_users(real, stand_in)))
        make = torch.Generator
        on_cpu = _in_place_of(make, lambda device="cpu": make("cpu" if self._is_gpu(device) else device))
        torch.Generator = on_cpu  # type: ignore[misc]
        torch.serialization.register_package(
            0, lambda storage: None, lambda storage, location: storage if self._is_gpu(location) else None
        )

    def _patch_distributed(self) -> None:
        wrap, build_mesh, barrier = DistributedDataParallel.__init__, DeviceMesh.__init__, dist.barrier

        def wrap_on_cpu(
            ddp: Any, module: Any, device_ids: Any = None, output_device: Any = None, *rest: Any, **more: Any
        ) -> None:
            if device_ids:
                self._note()
            wrap(ddp, module, None, None, *rest, **more)

        def build_on_cpu(mesh: Any, device_type: str, *rest: Any, **more: Any) -> None:
            build_mesh(mesh, "cpu" if self._is_gpu(device_type) else device_type, *rest, **more)

        def wait_on_cpu(*args: Any, device_ids: Any = None, **kwargs: Any) -> Any:
            return barrier(*args, **kwargs)

        setattr(DistributedDataParallel, "__init__", wrap_on_cpu)  # noqa: B010
        setattr(DeviceMesh, "__init__", build_on_cpu)  # noqa: B010
        setattr(dist, "barrier", wait_on_cpu)  # noqa: B010
        unsync_batch_norm()


def _is_called_by_a_library() -> bool:
    """Libraries know that there is no GPU. An installed program is no library."""
    name = sys._getframe(2).f_globals.get("__name__", "")
    return name != "__main__" and is_library(name)


def _in_place_of(real: Any, call: Any) -> Any:
    """A class has to stay one, for `isinstance`, `issubclass` and annotations."""
    if not isinstance(real, type):
        return call
    methods = {"__call__": staticmethod(call), "__instancecheck__": lambda _, value: isinstance(value, real)}
    return type("StandIn", (type(real),), methods)(real.__name__, (real,), {"__module__": real.__module__})
