"""The global generators, and the extra consumers that a real training step would be."""

import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
import xxhash
from numpy.random import random_sample  # this and randperm stay the real ones, whatever listens to the job's
from torch import randperm
from torch.utils.data import DataLoader

from ...patching.draws import of_gpus
from ...patching.torch_internals import without_modes
from ...records.plan import Plan

_SEEDERS: dict[str, Callable[[int], object]] = {
    "torch": torch.default_generator.manual_seed,
    "numpy": numpy.random.seed,
    "random": random.seed,
    "cuda": lambda seed: [each.manual_seed(seed) for each in of_gpus()],
}


def start_generators(plan: Plan, rank: int, noise_seed: int) -> None:
    """Stands in for a new process's entropy, so that it differs by run and rank and still replays."""
    for name in plan.generators:
        _SEEDERS[name](_number(noise_seed, plan.name, rank, name, name == plan.probe.other_start))
        _draw_from(name, 1)  # makes a Mersenne Twister fill its table; see seed_signature


def seed_signature() -> tuple[int, int, int]:
    """Seeding a global generator changes these, and a few draws from it do not."""
    return torch.initial_seed(), int(numpy.random.get_state()[1][0]), random.getstate()[1][0]  # type: ignore[index]


def generator_states() -> tuple[Any, Any, Any]:
    of_torch = [each.get_state().numpy() for each in (torch.default_generator, *of_gpus())]
    return of_torch, numpy.random.get_state(), random.getstate()


def restore_generators(states: tuple[Any, Any, Any]) -> None:
    for generator, state in zip((torch.default_generator, *of_gpus()), states[0], strict=False):
        generator.set_state(torch.from_numpy(state))
    numpy.random.set_state(states[1])
    random.setstate(states[2])


class Noise:
    def __init__(self, plan: Plan, rank: int, noise_seed: int) -> None:
        self.beside: Callable[[], object] | None = None
        self._amount = 0 if plan.probe.fixed_rng else 1 if callable(plan.noise) else plan.noise
        self._generators, self._stirred = plan.generators, plan.probe.other_draws
        self._per_step = self._amount * (2 + rank + _number(noise_seed, "step") % 4)
        # Each resume draws less than the run before it, so none can land on its state by luck.
        self._at_start = self._amount * max(1, 64 + _number(noise_seed, "start") % 16 - 7 * plan.resumes)

    def start_up(self) -> None:
        self._draw(self._at_start)

    def step(self) -> None:
        self._draw(self._per_step)
        if self.beside and self._amount:
            self.beside()

    def evaluate(self) -> None:
        if self._amount:
            for _ in DataLoader(range(4), batch_size=4, shuffle=True, collate_fn=len):  # type: ignore[arg-type]
                pass

    def _draw(self, amount: int) -> None:
        if amount:
            for name in self._generators:
                _draw_from(name, amount)
        if self._stirred:
            _draw_from(self._stirred, 5)


def _draw_from(generator: str, amount: int) -> None:
    if generator == "torch":
        with without_modes():
            torch.randn(amount, device="cpu")
            randperm(amount + 1, device="cpu")
    elif generator == "numpy":
        random_sample(amount)
    elif generator == "cuda":
        for each in of_gpus():
            each.set_offset(each.get_offset() + 4 * amount)  # it has to stay a multiple of 4
    else:
        random.getrandbits(64 * amount)


def _number(*key: object) -> int:
    return xxhash.xxh32_intdigest(repr(key).encode())
