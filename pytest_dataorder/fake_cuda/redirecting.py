"""Redirects every request for a GPU to the CPU. `torch.cuda.is_available()` stays false.

This is the light alternative to the simulated GPUs of `machine`. `rank.main` and the script driver install it.
"""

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
# The functions in the table of `cuda_functions` that raise without a GPU.
_ANSWERED = (
    *("set_device", "set_device_index", "synchronize", "reset_peak_memory_stats", "Stream", "Event", "current_stream"),
    *("default_stream", "device", "stream", "get_device_name", "get_device_properties", "get_device_capability"),
    *("is_bf16_supported", "mem_get_info", "memory_stats"),
)


class CudaToCpuRedirect:
    """Installs the redirection when it is created, and sets `facts.on_cpu` once the job asks for a GPU."""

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
        """Wraps every torch call, and replaces any GPU in its arguments with the CPU."""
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
        """Keeps redirecting during a backward pass, which may recompute a part of the forward pass.

        The mode has to be entered again, because torch suspends it during a call that went through it.
        """
        with TorchCalls() if self._facts.on_cpu else nullcontext():
            return run()

    def _note(self) -> None:
        """Records that the job asked for a GPU."""
        self._facts.on_cpu = True

    def _is_gpu(self, device: Any) -> bool:
        """True if `device` names a GPU, in which case it also records that the job asked for one."""
        is_gpu = type(device) is int or (isinstance(device, str | torch.device) and "cuda" in str(device))
        if is_gpu:
            self._note()
        return is_gpu

    def _with_cpu(self, func: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns `args` with "cpu" in place of a GPU that is given by position."""
        position = 1 if func is torch.Tensor.to else 0  # the tensor itself comes first
        if len(args) <= position or not self._is_gpu(args[position]):
            return args
        if func is torch.device:
            return ("cpu",)
        return (*args[:position], "cpu", *args[position + 1 :])

    def _patch_cuda(self, ranks: int) -> None:
        """Makes `torch.cuda` work for the user's code, and puts CUDA generators and loaded tensors on the CPU."""

        def for_users(replacement: Any, real: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_called_by_a_library():
                return real(*args, **kwargs)
            self._note()
            return replacement(*args, **kwargs)

        def count_devices(real: Callable[[], int]) -> int:
            """Counting is no request for a GPU. A job that has made one gets a device for each rank."""
            return ranks if self._facts.on_cpu and not _is_called_by_a_library() else real()

        def read_the_generator(device: Any = None) -> torch.Tensor:
            self._facts.reads_the_gpus_generator = True
            return torch.get_rng_state()

        # The random numbers that the GPU would have made now come from the CPU's generator.
        answers = {name: cuda_functions.by_name()[name] for name in _ANSWERED} | {
            "current_device": lambda: 0,
            "current_device_index": lambda: 0,
            "get_rng_state": read_the_generator,
            "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
            "get_rng_state_all": lambda: [read_the_generator()],
            "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]) if new_states else None,
        }
        for name, answer in answers.items():
            for owner, attribute in cuda_functions.owners_of(name):
                patch(owner, attribute).around(partial(for_users, answer))
        for owner, attribute in cuda_functions.owners_of("device_count"):
            patch(owner, attribute).around(count_devices)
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
    """True if a library made the call. Libraries check for a GPU themselves, so they get torch's real answers.

    An installed program that runs as `__main__` counts as the user's code.
    """
    name = caller().f_globals.get("__name__", "")
    return name != "__main__" and is_library(name)
