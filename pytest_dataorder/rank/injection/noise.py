"""Seeds the global generators, and consumes random numbers from them as real training would.

A test job often has no dropout or evaluation, so a data order that depends on the global RNG would look stable.
`rank.main` calls `start_generators`, and the recorder and the drivers call `Noise`. A failure replays from its noise
seed only as long as the number and the order of the random numbers consumed here stay the same.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
import xxhash
from numpy.random import random_sample  # imported by name, like randperm, to bypass later patches
from torch import randperm
from torch.utils.data import DataLoader

from ...patching.draws import of_gpus
from ...patching.torch_internals import without_modes
from ...records.plan import Plan

_SEEDERS: dict[str, Callable[[int], object]] = {
    "torch": torch.default_generator.manual_seed,
    "numpy": numpy.random.seed,
    "random": random.seed,
    "cuda": lambda seed: [generator.manual_seed(seed) for generator in of_gpus()],
}


def start_generators(plan: Plan, rank: int, noise_seed: int) -> None:
    """Seeds the global generators differently for each run and rank, as in a new process, but reproducibly."""
    for name in plan.generators:
        _SEEDERS[name](_number(noise_seed, plan.name, rank, name, name == plan.probe.other_start))
        _draw_from(name, 1)  # makes a Mersenne Twister fill its table; see seed_signature


def seed_signature() -> tuple[int, int, int]:
    """Returns values that change when a global generator is seeded, but not when it makes a few random numbers."""
    return torch.initial_seed(), int(numpy.random.get_state()[1][0]), random.getstate()[1][0]  # type: ignore[index]


def generator_states() -> tuple[Any, Any, Any]:
    """Returns the states of torch's, numpy's and Python's global generators, for `restore_generators`."""
    torch_states = [generator.get_state().numpy() for generator in (torch.default_generator, *of_gpus())]
    return torch_states, numpy.random.get_state(), random.getstate()


def restore_generators(states: tuple[Any, Any, Any]) -> None:
    for generator, state in zip((torch.default_generator, *of_gpus()), states[0], strict=False):
        generator.set_state(torch.from_numpy(state))
    numpy.random.set_state(states[1])
    random.setstate(states[2])


class Noise:
    """Consumes random numbers from the global generators, as model initialization, dropout and evaluation would."""

    def __init__(self, plan: Plan, rank: int, noise_seed: int) -> None:
        self.beside: Callable[[], object] | None = None  # the user's `noise=` function, which runs at each step
        if plan.probe.fixed_rng:
            self._amount = 0
        elif callable(plan.noise):
            self._amount = 1
        else:
            self._amount = plan.noise
        self._generators = plan.generators
        self._disturbed = plan.probe.other_draws  # an experiment takes extra numbers from this generator
        self._per_step = self._amount * (2 + rank + _number(noise_seed, "step") % 4)
        # Each resumed run consumes less than the run before it, so it cannot reach that run's RNG state by luck.
        self._at_start = self._amount * max(1, 64 + _number(noise_seed, "start") % 16 - 7 * plan.resumes)

    def start_up(self) -> None:
        """Consumes random numbers before training, as building a model would."""
        self._draw(self._at_start)

    def step(self) -> None:
        """Consumes random numbers for one batch, as dropout would. Each rank takes a different amount."""
        self._draw(self._per_step)
        if self.beside and self._amount:
            self.beside()

    def evaluate(self) -> None:
        """Iterates a shuffled loader, as an evaluation would. That takes seeds from torch's global generator."""
        if self._amount:
            for _ in DataLoader(range(4), batch_size=4, shuffle=True, collate_fn=len):  # type: ignore[arg-type]
                pass

    def _draw(self, amount: int) -> None:
        if amount:
            for name in self._generators:
                _draw_from(name, amount)
        if self._disturbed:
            _draw_from(self._disturbed, 5)


def _draw_from(generator: str, amount: int) -> None:
    if generator == "torch":
        with without_modes():
            torch.randn(amount, device="cpu")
            randperm(amount + 1, device="cpu")
    elif generator == "numpy":
        random_sample(amount)
    elif generator == "cuda":
        for gpu_generator in of_gpus():
            gpu_generator.set_offset(gpu_generator.get_offset() + 4 * amount)  # it has to stay a multiple of 4
    else:
        random.getrandbits(64 * amount)


def _number(*key: object) -> int:
    """Hashes `key` to a number that is the same in every process."""
    return xxhash.xxh32_intdigest(repr(key).encode())
