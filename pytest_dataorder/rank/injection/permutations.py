"""Counts a job's shuffles. In an experiment, each of so many items gives one order, whatever its generator's state."""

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
    def is_fixed(function: str, items: Any, *, is_global: bool) -> bool:
        frame = caller()
        owner = frame.f_locals.get("self")
        if isinstance(owner, Sampler) and is_library(frame.f_globals["__name__"]):
            place, is_global = f"the {type(owner).__name__}", getattr(owner, "generator", None) is None
        else:
            place = f"{function} at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        shuffle = Shuffle(place, len(items) if hasattr(items, "__len__") else int(items), is_global)
        facts.shuffles[shuffle] += 1
        return probe.fixed_permutations and shuffle not in probe.free_permutations

    def randperm(real: Any, n: int, *, generator: Any = None, **more: Any) -> Any:
        if is_fixed("torch.randperm", n, is_global=generator is None):
            generator = torch.Generator().manual_seed(_SEED)
        return real(n, generator=generator, **more)

    def fixed(name: str, real: Callable[..., Any], fresh: Callable[[int], Any], shared: object = None) -> Any:
        """`real` is a method. The stand-in for a global function has no `self`, and uses the `shared` generator."""

        def call(*args: Any, **kwargs: Any) -> Any:
            own, items, *rest = (shared, *args) if shared else args
            return real(fresh(_SEED) if is_fixed(name, items, is_global=bool(shared)) else own, items, *rest, **kwargs)

        return call

    patch(torch, "randperm").around(randperm)
    patch(random, "shuffle").instead(fixed("random.shuffle", random.Random.shuffle, random.Random, PYTHONS))
    patch(random.Random, "shuffle").instead(fixed("shuffle", random.Random.shuffle, random.Random))

    legacy, modern, make = numpy.random.RandomState, numpy.random.Generator, numpy.random.default_rng
    names = ("shuffle", "permutation")
    for name in names:
        patch(numpy.random, name).instead(fixed(f"numpy.random.{name}", getattr(legacy, name), legacy, NUMPYS))
    methods = {name: fixed(name, getattr(modern, name), make) for name in names}
    subclass = type("Generator", (modern,), methods)  # numpy's own classes cannot be changed
    patch(numpy.random, "default_rng").instead(lambda seed=None: subclass(make(seed).bit_generator))
