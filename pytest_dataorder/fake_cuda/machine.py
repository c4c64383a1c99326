"""Simulates GPUs: makes this process look like one on a GPU machine, while all computing is done on the CPU.

The entry point is `simulate_gpus`, which installs the other modules of this package into torch.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.nn import DataParallel

from ..patching import torch_internals
from ..patching.patches import Listeners, patch, put
from ..patching.torch_calls import TorchCalls, plainly, torch_calls
from . import cuda_functions
from .calls import on_a_gpu
from .distributed import imitate_nccl
from .generators import GpuGenerator, refuse_a_moved_state
from .places import Place, gpu_in, gpu_or_current, place_of, put_there


class _Unwatched(TorchCalls):
    """Simulates GPUs where the main thread's torch function mode does not reach. No other listener sees the calls."""

    listeners = Listeners(partial(on_a_gpu, plainly))


def simulate_gpus(number: int) -> bool:
    """Gives this process `number` simulated GPUs. Returns False, and simulates none, if real GPUs are available.

    The fork server calls this first, and each rank that is forked from it calls it again.
    """
    is_on = _install()
    if is_on:
        put(torch.cuda, "default_generators", tuple(map(GpuGenerator, range(number))))
        # Some code counts its GPUs in this variable. No machine has these indices, so real GPUs stay hidden.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(1000 + gpu) for gpu in range(number))
    return is_on


@cache
def _install() -> bool:
    """Patches torch, once for each process. Returns False if there are real GPUs."""
    if torch.cuda.is_available():  # asking also fixes the answer, whatever the job does to CUDA_VISIBLE_DEVICES
        return False
    torch_internals.import_the_compiler()  # it looks for GPUs, and must find none
    for name, replacement in cuda_functions.by_name().items():
        for owner, attribute in cuda_functions.owners_of(name):
            if isinstance(replacement, type):
                put(owner, attribute, replacement)
            else:
                patch(owner, attribute).instead(replacement)
    put(torch.cuda, "_initialized", True)
    put(torch.version, "cuda", torch.version.cuda or "12.8")
    _intercept_every_call()
    _remember_devices_in_files()
    imitate_nccl()
    patch(torch.Generator, "set_state").before(refuse_a_moved_state)
    patch(torch, "Generator").around(_generator)
    patch("torch", "Stream").around(cuda_functions.for_any_device(cuda_functions.Stream))
    patch("torch", "Event").around(cuda_functions.for_any_device(cuda_functions.Event))
    patch(torch, "set_default_tensor_type").around(_set_default_tensor_type)
    patch(DataParallel, "forward").instead(_on_its_first_gpu)
    return True


def _intercept_every_call() -> None:
    """Routes all torch calls through `on_a_gpu`, also those that a torch function mode would miss."""

    def in_thread(run: Callable[..., None], thread: threading.Thread) -> None:
        with _Unwatched():
            run(thread)

    def in_backward(roots: object, inputs: object, run: Callable[[], Any]) -> Any:
        with TorchCalls():  # torch suspends a mode during a call that went through it
            return run()

    def in_saving(construct: Callable[..., None], hooks: Any, pack_hook: Any, unpack_hook: Any) -> None:
        def pack(tensor: torch.Tensor) -> Any:
            with _Unwatched():  # the hook runs inside a torch call, and may offload the tensor
                return pack_hook(tensor)

        construct(hooks, pack_hook if type(hooks).__module__ == "torch.utils.checkpoint" else pack, unpack_hook)

    def past_the_modes(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return on_a_gpu(lambda _, *given: plainly(call, *given), _in_native_code, args, kwargs)

    torch_calls().around(on_a_gpu)
    patch(threading.Thread, "_bootstrap_inner").around(in_thread)
    patch(torch.autograd.graph.saved_tensors_hooks, "__init__").around(in_saving)
    torch_internals.around_each_backward(in_backward)
    torch_internals.check_recomputing_without_modes()
    torch_internals.keep_dtensors_draws_on_the_cpu()
    torch_internals.around_each_default_device(partial(on_a_gpu, plainly))
    for owner, name in torch_internals.PAST_THE_MODES:
        patch(owner, name).around(past_the_modes)


def _in_native_code() -> None:
    """Represents a call that bypasses the modes, and may do anything. `generators` knows this function's name."""


def _remember_devices_in_files() -> None:
    """Makes `torch.save` record each storage's simulated GPU, and `torch.load` put it back there."""

    def location_of(storage: Any) -> str | None:
        gpu = place_of(storage).gpu
        return None if gpu is None else f"cuda:{gpu}"

    def restore(storage: Any, location: str) -> Any:
        gpu = gpu_in(location)
        if gpu is None and location != "cpu":
            return None
        put_there([storage], Place(gpu, is_loaded=True))
        return storage

    def move(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
        return restore(storage, f"cuda:{gpu_or_current(device)}")  # as a function in `map_location` does

    torch.serialization.register_package(0, location_of, restore)
    patch(torch.UntypedStorage, "cuda").instead(move)


def _generator(make: Callable[..., Any], device: Any = "cpu") -> Any:
    gpu = gpu_in(device)
    return make(device) if gpu is None else GpuGenerator(gpu)


def _set_default_tensor_type(set_type: Callable[[str], None], kind: Any) -> None:
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    set_type(name.replace(".cuda.", "."))
    torch.set_default_device("cuda" if ".cuda." in name else None)


def _on_its_first_gpu(parallel: Any, *args: Any, **kwargs: Any) -> Any:
    """Replaces `DataParallel.forward`, and runs the whole batch on the first GPU."""
    (args,), (kwargs,) = torch_internals.moved(args, kwargs, parallel.src_device_obj)
    return parallel.module(*args, **kwargs)
