"""The RNG of a simulated GPU.

`machine` creates one default generator for each GPU, and `calls` sends each op that may be random through `draw`.
"""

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

_STATE = struct.Struct("=Qq")  # the seed and the offset
_STRIDE = 4  # how far one random op advances the offset
_DEFAULT_SEED = 67280421310721
# These are written in Python, and the random op inside them is not intercepted. "_in_native_code" is the name that
# `machine` gives to calls that bypass torch function modes.
_DRAW_INSIDE = frozenset(
    {
        *("dropout1d", "dropout2d", "dropout3d", "gumbel_softmax", "multi_head_attention_forward", "kaiming_uniform_"),
        *("fractional_max_pool2d", "fractional_max_pool3d", "_in_native_code"),
    }
)

_cpu_rng_lock = threading.RLock()  # a GPU borrows the CPU's generator, which another thread may want
os.register_at_fork(after_in_child=_cpu_rng_lock._at_fork_reinit)  # type: ignore[attr-defined]


class GpuGenerator(torch.Generator):
    """A CUDA generator. Like the real one, its state is a seed and an offset, which each random op advances."""

    def __new__(cls, gpu: int) -> GpuGenerator:
        return super().__new__(cls)

    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._seed = _DEFAULT_SEED
        self._offset = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuGenerator, (self._gpu,), self.get_state()

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return device_of(self._gpu)

    def manual_seed(self, seed: int) -> GpuGenerator:
        self._seed = int(seed) % 2**64
        self._offset = 0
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
        """Runs `call` with the CPU's generator seeded from this one's state, and then restores the CPU's generator.

        The offset advances only if `call` used random numbers. Dropout in eval mode, for example, uses none.
        """
        cpu_rng = torch.default_generator
        with _cpu_rng_lock:
            cpu_state = cpu_rng.get_state()
            seeded_state = cpu_rng.manual_seed(xxh32_intdigest(_STATE.pack(self._seed, self._offset))).get_state()
            try:
                return call()
            finally:
                with without_modes():
                    if not torch.equal(seeded_state, cpu_rng.get_state()):
                        self._offset += _STRIDE
                cpu_rng.set_state(cpu_state)


def generator_of(device: Any = None) -> Any:
    """Returns the default generator of the GPU that `device` names, or else of the current GPU."""
    generators = torch.cuda.default_generators
    return generators[gpu_or_current(device) % len(generators)]


def refuse_a_moved_state(generator: object, state: Any) -> None:
    """Raises as torch does unless `state` is a byte tensor on the CPU. `map_location` may have moved it to a GPU."""
    if not isinstance(state, torch.Tensor) or state.dtype != torch.uint8 or place_of(state).gpu is not None:
        raise as_on_a_gpu(TypeError("RNG state must be a torch.ByteTensor"))


@cache
def may_draw(name: str) -> bool:
    """True if the torch function of this name may use random numbers."""
    return name in _DRAW_INSIDE or draws_at_random(name)


def draw(call: Callable[[dict[str, Any]], Any], kwargs: dict[str, Any], gpu: int | None) -> Any:
    """Runs `call(kwargs)` with the generator in `kwargs`, or else with the default one of `gpu` (None is the CPU)."""
    generator = kwargs.get("generator")
    if isinstance(generator, GpuGenerator):
        return generator.draw(lambda: call(kwargs | {"generator": None}))
    if generator is None and gpu is not None:
        return generator_of(gpu).draw(lambda: call(kwargs))
    with _cpu_rng_lock:
        return call(kwargs)
