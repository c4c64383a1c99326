"""Takes randomness away from a job, for the experiments that explain a difference between runs.

`start_experiments` installs those that a plan asks for. Each answers another question:

- Is the RNG's state the only difference? `_fix_the_rng` makes random numbers depend on the samples or the layer at
  hand, and not on earlier calls. In between, the generators run as usual, so rejection sampling still ends.
- Which sample is this? `_FixedAugmentation` makes each call for random numbers at the lines in `plan.fixed_rng_lines`
  return the same number, so that a sample can be recognized by its values. The generators still advance as usual.
- Does the checkpoint lack a permutation? With `probe.fixed_permutations`, `_watch_permutations` gives all shuffles of
  the same number of items one order, whatever the state of their generator.
"""

from __future__ import annotations

import os
import random
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy
import torch
from torch import Generator
from torch.utils.data import Sampler
from xxhash import xxh32_intdigest

from ...disk.journal import RunFolder
from ...patching.draws import GLOBAL, KINDS, NUMPYS, PYTHONS, around_each_draw, of_gpus
from ...patching.patches import caller, patch
from ...patching.torch_internals import (
    after_each_hand_over,
    around_each_fetch,
    before_each_iterator,
    turn_persistent_workers_off,
)
from ...records.history import Facts, Shuffle
from ...records.plan import Plan, Probe
from ...subject.libraries import is_library

# After this many calls at one line for one batch, the number changes. Otherwise rejection sampling might never end.
_PATIENCE = 1000

_SHUFFLE_SEED = 1


def start_experiments(plan: Plan, facts: Facts, folder: RunFolder, position: Callable[[], int]) -> None:
    """Installs the plan's experiments. `position` returns the number of batches so far."""
    if plan.probe.fixed_permutations or plan.probe.epoch_starts:
        _watch_permutations(facts, plan.probe)
    if plan.probe.no_persistent_workers:
        turn_persistent_workers_off()
    if plan.probe.fixed_rng:
        _fix_the_rng()
    if plan.probe.fixed_rng or plan.probe.finds_draws or plan.fixed_rng_lines:
        _FixedAugmentation(plan, folder, position)


def _fix_the_rng() -> None:
    """Reseeds the global generators for each loader iterator, fetch and batch, and torch's also before each layer."""

    def seed_and_fetch(fetcher: object, indices: object, fetch: Callable[[], Any]) -> Any:
        _reseed(xxh32_intdigest(repr(indices).encode()))
        return fetch()

    around_each_fetch(seed_and_fetch)
    before_each_iterator(lambda loader: _reseed())
    after_each_hand_over(_reseed)
    torch.nn.modules.module.register_module_forward_pre_hook(_before_a_layer)


def _reseed(seed: int = 0) -> None:
    _reseed_torch(seed)
    numpy.random.seed(seed)
    random.seed(seed)


def _before_a_layer(*hook_args: object) -> None:
    if not torch.compiler.is_compiling():
        _reseed_torch(0)


def _reseed_torch(seed: int) -> None:
    for generator in (torch.default_generator, *of_gpus()):
        generator.manual_seed(seed)


class _FixedAugmentation:
    """Fixes the random numbers at the plan's lines, and records which lines use random numbers during training.

    Lines that do so only before training are not recorded, since what they make is the data itself.
    """

    def __init__(self, plan: Plan, folder: RunFolder, position: Callable[[], int]) -> None:
        self._plan = plan
        self._folder = folder
        self._position = position
        self._noted: set[str] = set()
        self._times = Counter[str]()  # calls by line, for the current batch
        self._counted_at = 0  # the position of that batch
        self._is_fetching = False
        around_each_fetch(self._fetch)
        around_each_draw(self._draw)

    def _fetch(self, fetcher: object, indices: object, fetch: Callable[[], Any]) -> Any:
        self._times.clear()
        was_fetching, self._is_fetching = self._is_fetching, True
        try:
            return fetch()
        finally:
            self._is_fetching = was_fetching

    def _draw(self, generator: Any, draw: Callable[[], Any]) -> Any:
        """Wraps each call for random numbers. At a fixed line, it repeats the call with a fixed seed.

        The first call advances the generator as usual, and the repeat leaves its state unchanged.
        """
        frame = caller()
        drawn = draw()
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if line not in self._noted and self._is_of_interest(generator):
            self._noted.add(line)
            self._folder.add_drawing_line(line)
        if line not in self._plan.fixed_rng_lines:
            return drawn
        if self._counted_at != self._position():
            self._times = Counter()
            self._counted_at = self._position()
        self._times[line] += 1
        with ExitStack() as restoring:
            for rng in (generator, *of_gpus()):  # which of torch's generators is used depends on the device
                kind = KINDS.get(Generator if isinstance(rng, Generator) else type(rng))
                if kind:
                    restoring.callback(kind.set_state, rng, kind.get_state(rng))
                    kind.seed(rng, self._times[line] // _PATIENCE)
            return _all_alike(draw())

    def _is_of_interest(self, generator: Any) -> bool:
        """True if the line that is using `generator` right now should be recorded."""
        if self._plan.probe.fixed_rng:
            # `_fix_the_rng` already covers fetches, and lets a dataset seed its own generators.
            return not self._is_fetching and self._position() > 0 and generator in GLOBAL.values()
        return self._is_fetching or self._position() > 0


def _all_alike(drawn: Any) -> Any:
    """Fills a tensor or array with its first value, so that a sample gets the same number anywhere in its batch."""
    if isinstance(drawn, torch.Tensor) and drawn.numel() > 1 and not drawn.is_meta:
        drawn.detach().fill_(drawn.flatten()[0].item())
    elif isinstance(drawn, numpy.ndarray) and drawn.size > 1 and drawn.flags.owndata:
        drawn.fill(drawn.flat[0])
    return drawn


def _watch_permutations(facts: Facts, probe: Probe) -> None:
    """Wraps the shuffle functions of torch, `random` and numpy, and counts their calls in `facts.shuffles`."""

    def is_fixed(function: str, items: Any, *, is_global: bool) -> bool:
        """Counts this shuffle, and returns whether its order is to be fixed. `items` may also be their number."""
        frame = caller()
        owner = frame.f_locals.get("self")
        if isinstance(owner, Sampler) and is_library(frame.f_globals["__name__"]):
            place = f"the {type(owner).__name__}"
            is_global = getattr(owner, "generator", None) is None
        else:
            place = f"{function} at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        size = len(items) if hasattr(items, "__len__") else int(items)
        shuffle = Shuffle(place, size, is_global)
        facts.shuffles[shuffle] += 1
        return probe.fixed_permutations and shuffle not in probe.free_permutations

    def randperm(real: Any, n: int, *, generator: Any = None, **more: Any) -> Any:
        if is_fixed("torch.randperm", n, is_global=generator is None):
            generator = torch.Generator().manual_seed(_SHUFFLE_SEED)
        return real(n, generator=generator, **more)

    def fixed(name: str, real: Callable[..., Any], fresh: Callable[[int], Any], shared: object = None) -> Any:
        """Returns a wrapper for `real`, a generator's method. To fix the order, it uses the generator `fresh(seed)`.

        The wrapper for a module-level function gets no `self`, and uses the global generator `shared`.
        """

        def call(*args: Any, **kwargs: Any) -> Any:
            if "x" in kwargs:  # all these functions call the items so
                args = (*args, kwargs.pop("x"))
            generator, items, *rest = (shared, *args) if shared else args
            if is_fixed(name, items, is_global=bool(shared)):
                generator = fresh(_SHUFFLE_SEED)
            return real(generator, items, *rest, **kwargs)

        return call

    patch(torch, "randperm").around(randperm)
    patch(random, "shuffle").instead(fixed("random.shuffle", random.Random.shuffle, random.Random, PYTHONS))
    patch(random.Random, "shuffle").instead(fixed("shuffle", random.Random.shuffle, random.Random))

    legacy = numpy.random.RandomState
    modern = numpy.random.Generator
    default_rng = numpy.random.default_rng
    names = ("shuffle", "permutation")
    for name in names:
        patch(numpy.random, name).instead(fixed(f"numpy.random.{name}", getattr(legacy, name), legacy, NUMPYS))
    methods = {name: fixed(name, getattr(modern, name), default_rng) for name in names}
    subclass = type("Generator", (modern,), methods)  # numpy's own classes cannot be changed
    patch(numpy.random, "default_rng").instead(lambda seed=None: subclass(default_rng(seed).bit_generator))
