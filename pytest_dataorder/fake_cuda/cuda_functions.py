"""The replacements for `torch.cuda`, `torch.accelerator` and related functions, and their table.

`machine` installs all of them, and `redirecting` some. The comment above each group in the table says what it imitates.

On the CPU every call has finished when it returns, so streams and events never have pending work or anything to wait
for.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ContextDecorator
from functools import cache
from inspect import getmodule
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import torch

from .generators import generator_of
from .places import current, device_of, gpu_in, gpu_or_current

_MEMORY = 80 << 30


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


class _Properties(SimpleNamespace):
    """The device properties. The class is ours so that `limits` can blame a missing property on the simulation."""


_PROPERTIES = _Properties(
    name="CPU",
    major=8,
    minor=0,
    total_memory=_MEMORY,
    multi_processor_count=108,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    is_integrated=0,
    is_multi_gpu_board=0,
    uuid="00000000-0000-0000-0000-000000000000",
)


def _answering(answer: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _set_device(device: Any) -> None:
    current.gpu = gpu_or_current(device)


def _for_each_generator(action: Callable[..., object], *values: Iterable[Any]) -> None:
    """Calls `action` for each GPU's default generator, with the matching item of each of `values`."""
    for arguments in zip(torch.cuda.default_generators, *values, strict=False):
        action(*arguments)


_nothing = _answering(None)

# Each key lists the names that share a replacement, separated by spaces. A name is either "module:name", or a bare
# name in `torch.cuda`, and in `torch.accelerator` if that has it too.
REPLACEMENTS: dict[str, Any] = {
    # There is one GPU for each rank, and it is ready.
    "is_available is_initialized": _answering(True),
    "device_count": lambda: len(torch.cuda.default_generators),
    "current_accelerator torch._C:_get_accelerator": _answering(torch.device("cuda")),
    "init": _nothing,
    # A rank is a new process. The CUDA build knows that ours was forked, and would then leave the GPU unseeded.
    "_is_in_bad_fork": _answering(False),
    # Each thread has a current GPU.
    "set_device set_device_index set_device_idx": _set_device,
    "current_device current_device_index current_device_idx": lambda: current.gpu,
    "device device_of device_index": OnDevice,
    # The GPU can do what an A100 can.
    "get_device_name": _answering(_PROPERTIES.name),
    "get_device_properties": _answering(_PROPERTIES),
    "get_device_capability": _answering((_PROPERTIES.major, _PROPERTIES.minor)),
    "get_arch_list": _answering(["sm_80"]),
    "is_bf16_supported is_tf32_supported can_device_access_peer": _answering(True),
    "torch.cuda.nccl:version": _answering((2, 27, 0)),
    # Each GPU has a generator of its own, which `torch.manual_seed` seeds too.
    "manual_seed": lambda seed: _nothing(generator_of().manual_seed(seed)),
    "manual_seed_all": lambda seed: _for_each_generator(lambda rng: rng.manual_seed(seed)),
    "seed": lambda: _nothing(generator_of().seed()),
    "seed_all": lambda: torch.cuda.manual_seed_all(generator_of().seed()),
    "initial_seed": lambda: generator_of().initial_seed(),
    "get_rng_state": lambda device="cuda": generator_of(device).get_state(),
    "set_rng_state": lambda new_state, device="cuda": _nothing(generator_of(device).set_state(new_state)),
    "get_rng_state_all": lambda: [rng.get_state() for rng in torch.cuda.default_generators],
    "set_rng_state_all": lambda new_states: _for_each_generator(lambda rng, state: rng.set_state(state), new_states),
    # Work is queued on streams, and timed by events. Here it is done at once.
    "Stream": Stream,
    "Event": Event,
    "stream StreamContext": OnDevice,
    "current_stream default_stream": stream_of,
    "set_stream synchronize set_sync_debug_mode torch.Tensor:record_stream": _nothing,
    "is_current_stream_capturing": _answering(False),
    # The allocator keeps statistics. Here they show an empty GPU.
    "mem_get_info get_memory_info": _answering((_MEMORY, _MEMORY)),
    "memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached max_memory_cached "
    "device_memory_used memory_usage utilization temperature power_draw clock_rate": _answering(0),
    "memory_stats host_memory_stats": lambda device=None: defaultdict(int),
    "memory_summary list_gpu_processes": _answering(""),
    "memory_snapshot": _answering([]),
    "empty_cache empty_host_cache ipc_collect set_per_process_memory_fraction reset_peak_memory_stats "
    "reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached "
    "torch.cuda.memory:_set_allocator_settings torch._C:_cuda_clearCublasWorkspaces": _nothing,
    # Profilers take marks and ranges.
    "torch.cuda.nvtx:range_push torch.cuda.nvtx:range_pop torch.cuda.nvtx:mark torch.cuda.nvtx:range_start "
    "torch.cuda.nvtx:range_end torch.cuda.profiler:start torch.cuda.profiler:stop": _nothing,
    # cuDNN may be missing, and torch's own kernels serve then.
    "torch.backends.cudnn:is_acceptable": _answering(False),
    "torch.backends.cudnn:version": _answering(90100),
}


def _typed(name: str) -> type:
    """Builds the replacement for a legacy tensor type, such as `torch.cuda.FloatTensor`, for calls and `isinstance`."""

    def make(cls: type, *args: Any, device: Any = None) -> torch.Tensor:
        return getattr(torch, name)(*args).cuda(device)  # type: ignore[no-any-return]

    def has(cls: type, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == f"torch.cuda.{name}"

    meta = type("tensortype", (type,), {"__call__": make, "__instancecheck__": has})
    return meta(name, (), {"__module__": "torch.cuda", "dtype": getattr(torch, name).dtype})  # type: ignore[no-any-return]


# `torch.cuda.FloatTensor` and its kin make tensors on the current GPU.
REPLACEMENTS |= {name: _typed(name) for name in dir(torch.cuda) if name.endswith("Tensor") and name != "Tensor"}


def by_name() -> dict[str, Any]:
    """Returns `REPLACEMENTS` with a single name in each key."""
    replacements = {}
    for names, replacement in REPLACEMENTS.items():
        for name in names.split():
            replacements[name] = replacement
    return replacements


def owners_of(name: str) -> list[tuple[object, str]]:
    """Returns the (owner, attribute) pairs to patch for a name of the table, as far as this torch release has them.

    If `torch.cuda` or `torch.accelerator` imports the name from one of its submodules, that is included.
    """
    owner, _, name = name.rpartition(":")
    if owner:
        owners = [resolve_name(owner)]
    else:
        owners = [module for module in (torch.cuda, getattr(torch, "accelerator", None)) if hasattr(module, name)]
        homes = [getmodule(getattr(module, name)) for module in owners]
        owners += [home for home in homes if home and home.__name__.startswith(("torch.cuda.", "torch.accelerator."))]
    return [(candidate, name) for candidate in dict.fromkeys(owners) if hasattr(candidate, name)]
