"""CUDA streams, events and device contexts for simulated GPUs, which `cuda_functions` and `machine` install.

On the CPU every call has finished when it returns, so no work is ever pending and nothing has to wait.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ContextDecorator
from functools import cache
from typing import Any

import torch

from .places import current, device_of, gpu_in, gpu_or_current


class _Finished:
    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...


class Event(_Finished):
    """Replaces `torch.cuda.Event`, and measures time with the CPU's clock."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._recorded_at = time.perf_counter()

    def wait(self, stream: object = None) -> None: ...

    def elapsed_time(self, end_event: Event) -> float:
        return 1000 * (end_event._recorded_at - self._recorded_at)


class Stream(_Finished):
    """Replaces `torch.cuda.Stream`."""

    cuda_stream = stream_id = 0

    def __init__(self, device: Any = None, priority: int = 0, **more: Any) -> None:
        self.device_index = gpu_or_current(device)
        self.priority = priority
        self.device = device_of(self.device_index)

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *raised: object) -> None: ...

    def wait_event(self, event: object) -> None: ...

    def wait_stream(self, stream: object) -> None: ...

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def is_capturing(self) -> bool:
        return False

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -5


class OnDevice(ContextDecorator):
    """Makes a GPU the current one for a block. It takes a device, a stream or a tensor."""

    def __init__(self, device: Any = None, **by_another_name: Any) -> None:
        device = next(iter(by_another_name.values()), device)
        self.idx = gpu_in(getattr(device, "device", device))

    def __enter__(self) -> None:
        self._before = current.gpu
        current.gpu = gpu_or_current(self.idx)

    def __exit__(self, *raised: object) -> None:
        current.gpu = self._before


def stream_of(device: Any = None) -> Stream:
    """Returns the GPU's one stream, which is both its current and its default stream."""
    return _streams(gpu_or_current(device))


def for_any_device(kind: type) -> Callable[..., Any]:
    """Returns a wrapper for `torch.Stream` or `torch.Event` that builds our `kind`, unless the device is no GPU."""

    def make(real: Callable[..., Any], device: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_for_another = isinstance(device, str | torch.device) and gpu_in(device) is None
        constructor = real if is_for_another else kind
        return constructor(device, *args, **kwargs)

    return make


_streams = cache(Stream)
