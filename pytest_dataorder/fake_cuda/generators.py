"""A GPU's random generator. Like the real one it is a seed and an offset, which each draw advances."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from xxhash import xxh32_intdigest

from ..patching.torch_internals import draws_at_random, without_modes
from .places import as_on_a_gpu, device_of, gpu_or_current, place_of

_STATE = struct.Struct("=Qq")
_STRIDE = 4
_DEFAULT_SEED = 67280421310721
# Written in Python, so that we do not hear of the draw inside them.
_DRAW_INSIDE = frozenset(
    {
        *("dropout1d", "dropout2d", "dropout3d", "gumbel_softmax", "multi_head_attention_forward", "kaiming_uniform_"),
        *("fractional_max_pool2d", "fractional_max_pool3d", "_in_native_code"),
    }
)

_turn = threading.RLock()  # a GPU borrows the CPU's generator, which another thread may want
os.register_at_fork(after_in_child=_turn._at_fork_reinit)  # type: ignore[attr-defined]


class GpuGenerator(torch.Generator):
    def __new__(cls, gpu: int) -> GpuGenerator:
        return super().__new__(cls)

    def __init__(self, gpu: int) -> None:
        self._gpu, self._seed, self._offset = gpu, _DEFAULT_SEED, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuGenerator, (self._gpu,), self.get_state()

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return device_of(self._gpu)

    def manual_seed(self, seed: int) -> GpuGenerator:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(6), "little")).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> GpuGenerator:
        self._offset = offset
        return self

    def get_state(self) -> torch.Tensor:
        with without_modes():
            return torch.tensor(list(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> GpuGenerator:
        refuse_a_moved_state(self, state)
        if state.numel() != _STATE.size:
            raise as_on_a_gpu(RuntimeError("RNG state is wrong size"))
        self._seed, self._offset = _STATE.unpack(bytes(state.tolist()))
        return self

    __setstate__ = set_state  # type: ignore[assignment]

    def draw(self, call: Callable[[], Any]) -> Any:
        """`call` draws from the CPU's generator, if at all: dropout in an evaluation does not."""
        borrowed = torch.default_generator
        with _turn:
            own = borrowed.get_state()
            start = borrowed.manual_seed(xxh32_intdigest(_STATE.pack(self._seed, self._offset))).get_state()
            try:
                return call()
            finally:
                with without_modes():
                    self._offset += _STRIDE * (not torch.equal(start, borrowed.get_state()))
                borrowed.set_state(own)


def generator_of(device: Any = None) -> Any:
    generators = torch.cuda.default_generators
    return generators[gpu_or_current(device) % len(generators)]


def refuse_a_moved_state(generator: object, state: Any) -> None:
    if not isinstance(state, torch.Tensor) or state.dtype != torch.uint8 or place_of(state).gpu is not None:
        raise as_on_a_gpu(TypeError("RNG state must be a torch.ByteTensor"))


@cache
def may_draw(name: str) -> bool:
    return name in _DRAW_INSIDE or draws_at_random(name)


def draw(call: Callable[[dict[str, Any]], Any], kwargs: dict[str, Any], gpu: int | None) -> Any:
    """From the generator that is given, or else from that of the device."""
    generator = kwargs.get("generator")
    if isinstance(generator, GpuGenerator):
        return generator.draw(lambda: call(kwargs | {"generator": None}))
    if generator is None and gpu is not None:
        return generator_of(gpu).draw(lambda: call(kwargs))
    with _turn:
        return call(kwargs)
