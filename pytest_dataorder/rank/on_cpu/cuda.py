"""What the user's code gets from `torch.cuda` and `torch.accelerator` when there is no GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

_MEMORY = 80 << 30


class _Idle:
    """A stream or an event on which nothing is ever pending."""

    def __getattr__(self, name: str) -> Callable[..., float]:
        return lambda *args, **kwargs: 1.0  # will do for `query` and `elapsed_time`


def stand_ins(ranks: int) -> dict[tuple[object, str], Callable[..., Any]]:
    properties = SimpleNamespace(name="CPU", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=1)
    answers: dict[str, Any] = {
        **dict.fromkeys(("set_device", "set_device_index", "synchronize", "reset_peak_memory_stats")),
        **dict.fromkeys(("current_device", "current_device_index"), 0),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), _Idle()),
        **dict.fromkeys(("device", "stream"), nullcontext()),
        "device_count": ranks,
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
        "is_bf16_supported": True,
        "mem_get_info": (_MEMORY, _MEMORY),
        "memory_stats": defaultdict(int),
    }
    functions: dict[str, Callable[..., Any]] = {name: _answering(answer) for name, answer in answers.items()}
    # What would have been drawn on the GPU now comes from the CPU's generator.
    functions |= {
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "get_rng_state_all": lambda: [torch.get_rng_state()],
        "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]),
    }
    owners = filter(None, (torch.cuda, getattr(torch, "accelerator", None)))
    return {(owner, name): function for owner in owners for name, function in functions.items()}


def _answering(answer: object) -> Callable[..., object]:
    return lambda *args, **kwargs: answer
