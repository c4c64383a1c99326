"""Counts a job's shuffles, and in an experiment fixes their order.

With `probe.fixed_permutations`, all shuffles of the same number of items give one order, whatever the state of their
generator. If a failure then goes away, the checkpoint lacks a permutation. `apply_plan` installs this.
"""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.utils.data import Sampler

from ...patching.draws import NUMPYS, PYTHONS
from ...patching.patches import caller, patch
from ...records.history import Facts, Shuffle
from ...records.plan import Probe
from ...subject.libraries import is_library

_SEED = 1


def watch_permutations(facts: Facts, probe: Probe) -> None:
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
            generator = torch.Generator().manual_seed(_SEED)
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
                generator = fresh(_SEED)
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
