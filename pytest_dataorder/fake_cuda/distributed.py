"""Lets code that was written for NCCL and CUDA device meshes run on a gloo group.

`redirecting` needs only `on_gloo`. `machine` calls `imitate_nccl`, which also makes the group look like NCCL.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from ..patching.patches import caller, patch, put
from ..patching.torch_calls import is_above_torch
from ..patching.torch_internals import REDUCTIONS, unsync_batch_norm

_of_gloo = weakref.WeakKeyDictionary[Any, bool]()  # by group: whether the job itself asked for gloo


def on_gloo() -> None:
    """Makes `barrier(device_ids=...)` and SyncBatchNorm work on CPUs, with or without simulated GPUs."""
    patch(dist, "barrier").around(lambda barrier, *args, device_ids=None, **kwargs: barrier(*args, **kwargs))
    unsync_batch_norm()


def imitate_nccl() -> None:
    """Makes gloo groups pass for NCCL groups, and lets device meshes be of type "cuda"."""
    on_gloo()
    patch(dist, "init_process_group").around(_init_process_group)
    patch(dist, "new_group").around(_new_group)
    patch(dist, "get_backend").around(_get_backend)
    patch(dist, "is_nccl_available").instead(lambda: True)
    put(dist, "ProcessGroupNCCL", type("ProcessGroupNCCL", (), {"Options": _Options}))
    for name, inputs in REDUCTIONS.items():
        patch("torch.distributed:ProcessGroup", name).around(_multiplying_first(inputs))
    put(DeviceMesh, "device_type", property(_device_type, lambda mesh, kind: setattr(mesh, "_device_type", kind)))


class _Options:
    """Replaces `ProcessGroupNCCL.Options`. It accepts any setting, and none has an effect."""

    def __init__(self, **settings: Any) -> None:
        self.config = SimpleNamespace()


def _init_process_group(init: Callable[..., None], backend: Any = None, *args: Any, **kwargs: Any) -> None:
    init(backend, *args, **kwargs)
    _of_gloo[dist.group.WORLD] = backend == "gloo"


def _new_group(new_group: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    group = new_group(*args, **kwargs)
    if isinstance(group, dist.ProcessGroup) and (backend := kwargs.get("backend")):
        _of_gloo[group] = backend == "gloo"
    return group


def _get_backend(get_backend: Callable[..., Any], group: Any = None) -> Any:
    """Reports NCCL for a gloo group, unless the job asked for gloo. torch itself always gets the true backend."""
    backend = get_backend(group)
    asked_for_gloo = _of_gloo.get(group or dist.group.WORLD, _of_gloo.get(dist.group.WORLD))
    is_called_by_torch = str(caller().f_globals.get("__name__")).startswith("torch.")
    if backend != "gloo" or asked_for_gloo or is_called_by_torch:
        return backend
    return dist.Backend.NCCL


def _multiplying_first(inputs_at: int) -> Callable[..., Any]:
    """Returns a wrapper for a reduction that turns PREMUL_SUM, which gloo lacks, into a multiplication and a SUM.

    `inputs_at` is the index of the reduction's inputs among its arguments. At index 0 they are also its outputs.
    """

    def reduce(call: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
        options = args[-1] if args else None
        if options is None or getattr(options, "reduceOp", None) != dist.ReduceOp.PREMUL_SUM:
            return call(group, *args, **kwargs)
        factor = options.reduceOp.__getstate__()[1]
        options.reduceOp = dist.ReduceOp.SUM
        scaled = _scaled(args[inputs_at], factor, in_place=not inputs_at)
        return call(group, *args[:inputs_at], scaled, *args[inputs_at + 1 :], **kwargs)

    return reduce


def _scaled(inputs: Any, factor: Any, *, in_place: bool) -> Any:
    if isinstance(inputs, torch.Tensor):
        return inputs.detach().mul_(factor) if in_place else inputs * factor
    return [_scaled(item, factor, in_place=in_place) for item in inputs]


def _device_type(mesh: Any) -> Any:
    """A "cuda" mesh reports "cpu" inside a torch call, where all tensors appear to be on the CPU too."""
    return "cpu" if mesh._device_type == "cuda" and not is_above_torch() else mesh._device_type
