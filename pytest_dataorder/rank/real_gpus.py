"""Prepares a rank that sees real GPUs, under `gpu="real"` or the torchrun launcher. It never initialises CUDA.

If the ranks outnumber the GPUs, they share them. A job names its GPU by its local rank, so each device number is then
*folded*: it is taken modulo the number of GPUs. `launch/gpus.py` has chosen which GPUs a run sees.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

from ..errors import LimitError
from ..patching.patches import patch
from ..patching.torch_internals import MODULE_TO, READERS_OF_A_DEVICE_INDEX
from ..records.history import SCRIPT
from . import group
from .recording.recorder import Recorder

# The functions that take a device as a positional argument, with its position.
_DEVICE_AT = {torch.Tensor.to: 1, torch.Tensor.cuda: 1, MODULE_TO: 0}
_NO_GRAPHS = (
    "the job captures a CUDA graph, which we cannot watch. That is a limit of pytest-dataorder, and "
    "no bug in the job. Turn CUDA graphs off by an argument"
)


def prepare(local_ranks: int, *, is_one_machine: bool) -> None:
    """Gives the job the backend that it asks for, and lets `local_ranks` ranks work on however few GPUs there are."""
    gpus = torch.cuda.device_count()
    if gpus < local_ranks:
        fold_devices(gpus, local_ranks)

    def shares_a_gpu(world_size: int) -> bool:
        """True if this machine has more ranks than devices for them.

        When we imitate several machines, their ranks all run here. Ranks with one `LOCAL_RANK` then share a device.
        """
        on_this_machine = world_size if is_one_machine else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(gpus, int(os.environ.get("LOCAL_WORLD_SIZE", gpus))) < on_this_machine

    group.use_the_jobs_backend(shares_a_gpu)


def peak_memory() -> int:
    """Returns the most bytes that torch has reserved on this rank's GPU."""
    return torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]


def refuse_cuda_graphs(recorder: Recorder) -> None:
    """Our hooks read tensors, which a capture forbids. And a replay runs no Python, so they would miss its steps."""

    def refuse(*args: object, **kwargs: object) -> None:
        if recorder.facts.driver == SCRIPT:
            raise LimitError(_NO_GRAPHS)
        if recorder.state_watch:
            raise LimitError(f'{_NO_GRAPHS}, or check only the data with skip="state"')

    patch("torch.cuda.graphs:CUDAGraph", "capture_begin").before(refuse)
    for owner in ("torch.cuda", "torch.cuda.graphs"):
        patch(owner, "make_graphed_callables").before(refuse)


def fold_devices(gpus: int, claimed: int) -> None:
    """Makes this process seem to have `claimed` GPUs, on the `gpus` that it has."""

    def in_a_thread(run: Callable[..., None], thread: threading.Thread) -> None:
        with _Folding(gpus):
            run(thread)

    def read_an_index(read: Callable[..., int], /, *args: Any, **kwargs: Any) -> int:
        index = read(*args, **kwargs)
        return index % gpus if index >= 0 else index  # a negative one stands for the CPU

    def with_folded_ids(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device_ids"):
            kwargs["device_ids"] = [_folded(device, gpus) for device in kwargs["device_ids"]]
        if "device_id" in kwargs:
            kwargs["device_id"] = _folded(kwargs["device_id"], gpus)
        return call(*args, **kwargs)

    _Folding(gpus).__enter__()  # type: ignore[no-untyped-call]
    patch(threading.Thread, "_bootstrap_inner").around(in_a_thread)
    for owner, name in READERS_OF_A_DEVICE_INDEX:
        patch(owner, name).around(read_an_index)
    for name in ("barrier", "init_process_group", "new_group"):
        patch(dist, name).around(with_folded_ids)
    # torch.cuda.random keeps its own reference to the real function, and needs it to find the generators.
    patch(torch.cuda, "device_count").around(lambda count: claimed)


class _Folding(TorchFunctionMode):
    """Folds the device in each torch call of one thread."""

    def __init__(self, gpus: int) -> None:
        super().__init__()
        self._gpus = gpus

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.device:
            return _folded(func(*args, **kwargs), self._gpus)
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _folded(kwargs["device"], self._gpus)}
        position = _DEVICE_AT.get(func)
        if position is not None and position < len(args):
            args = (*args[:position], _folded(args[position], self._gpus), *args[position + 1 :])
        return func(*args, **kwargs)


def _folded(device: Any, gpus: int) -> Any:
    """Folds a GPU's number, name or `torch.device`. Anything else is returned as it is."""
    if type(device) is int:
        return device % gpus if device >= 0 else device
    if isinstance(device, str | torch.device):
        kind, _, index = str(device).partition(":")
        if kind == "cuda" and index.isdigit() and int(index) >= gpus:
            return torch.device(kind, int(index) % gpus)
    return device
