"""Gives the CPU to whoever asks torch for a GPU. `torch.cuda.is_available()` stays false."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

from ..patching.patches import caller, patch
from ..patching.torch_calls import TorchCalls, torch_calls
from ..patching.torch_internals import MODULE_TO, around_each_backward
from ..records.history import Facts
from ..subject.libraries import is_library
from . import cuda_functions, trainers
from .distributed import on_gloo

_MOVES = (torch.Tensor.cuda, torch.Tensor.pin_memory)
_TAKE_A_DEVICE = (torch.Tensor.to, MODULE_TO)
# Of the table, those that raise without a GPU.
_ANSWERED = (
    *("set_device", "set_device_index", "synchronize", "reset_peak_memory_stats", "Stream", "Event", "current_stream"),
    *("default_stream", "device", "stream", "get_device_name", "get_device_properties", "get_device_capability"),
    *("is_bf16_supported", "mem_get_info", "memory_stats"),
)


class OnCpu:
    def __init__(self, ranks: int, facts: Facts) -> None:
        self._facts = facts
        if torch.cuda.is_available():  # torchrun leaves them visible
            return
        torch_calls().around(self._call)
        around_each_backward(self._backward)
        self._patch_cuda(ranks)
        self._patch_distributed()
        trainers.use_cpus(ranks, self._note)

    def _call(self, call: Callable[..., Any], func: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if func in _MOVES:
            self._note()
            return args[0]
        if func in _TAKE_A_DEVICE or (func is torch.device and not _is_called_by_a_library()):
            args = self._with_cpu(func, args)
        if "device" in kwargs and self._is_gpu(kwargs["device"]):
            kwargs = {**kwargs, "device": "cpu"}
        if kwargs.get("pin_memory"):
            self._note()
            kwargs = {**kwargs, "pin_memory": False}
        return call(func, args, kwargs)

    def _backward(self, roots: object, inputs: object, run: Callable[[], Any]) -> Any:
        """torch suspends a mode during a call that went through it, and a backward pass may recompute."""
        with TorchCalls() if self._facts.on_cpu else nullcontext():
            return run()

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
        def for_users(stand_in: Any, real: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_called_by_a_library():
                return real(*args, **kwargs)
            self._note()
            return stand_in(*args, **kwargs)

        def read_the_generator(device: Any = None) -> torch.Tensor:
            self._facts.reads_the_gpus_generator = True
            return torch.get_rng_state()

        # What would have been drawn on the GPU now comes from the CPU's generator.
        answers = {name: cuda_functions.by_name()[name] for name in _ANSWERED} | {
            "current_device": lambda: 0,
            "current_device_index": lambda: 0,
            "device_count": lambda: ranks,
            "get_rng_state": read_the_generator,
            "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
            "get_rng_state_all": lambda: [read_the_generator()],
            "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]) if new_states else None,
        }
        for name, answer in answers.items():
            for owner, attribute in cuda_functions.owners_of(name):
                patch(owner, attribute).around(partial(for_users, answer))
        patch(torch, "Generator").around(lambda make, device="cpu": make("cpu" if self._is_gpu(device) else device))
        torch.serialization.register_package(
            0, lambda storage: None, lambda storage, location: storage if self._is_gpu(location) else None
        )

    def _patch_distributed(self) -> None:
        def wrap_on_cpu(
            wrap: Any, ddp: Any, module: Any, device_ids: Any = None, output_device: Any = None, *rest: Any, **more: Any
        ) -> None:
            if device_ids:
                self._note()
            wrap(ddp, module, None, None, *rest, **more)

        def build_on_cpu(build: Any, mesh: Any, device_type: str, *rest: Any, **more: Any) -> None:
            build(mesh, "cpu" if self._is_gpu(device_type) else device_type, *rest, **more)

        patch(DistributedDataParallel, "__init__").around(wrap_on_cpu)
        patch(DeviceMesh, "__init__").around(build_on_cpu)
        on_gloo()


def _is_called_by_a_library() -> bool:
    """Libraries know that there is no GPU. An installed program is no library."""
    name = caller().f_globals.get("__name__", "")
    return name != "__main__" and is_library(name)
