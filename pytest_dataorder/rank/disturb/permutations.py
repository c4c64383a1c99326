"""An experiment: every shuffle of so many items gives the same order, whatever state its generator is in."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.utils.data import Sampler

from ...model.history import Facts, Shuffle
from ...subject.libraries import is_library
from ..hooks.patches import caller, patch

_SEED = 1


def fix_permutations(facts: Facts) -> None:
    def note(function: str, items: Any, *, is_global: bool) -> None:
        frame = caller()
        owner = frame.f_locals.get("self")
        if isinstance(owner, Sampler) and is_library(frame.f_globals["__name__"]):
            place, is_global = f"the {type(owner).__name__}", getattr(owner, "generator", None) is None
        else:
            place = f"{function} at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        shuffle = Shuffle(place, len(items) if hasattr(items, "__len__") else int(items), is_global)
        if shuffle not in facts.shuffles:
            facts.shuffles.append(shuffle)

    def randperm(real: Any, n: int, *, generator: Any = None, **more: Any) -> Any:
        note("torch.randperm", n, is_global=generator is None)
        return real(n, generator=torch.Generator().manual_seed(_SEED), **more)

    def fixed(name: str, real: Callable[..., Any], fresh: Callable[[int], Any], *, is_global: bool) -> Any:
        """`real` is a method. The stand-in for a global one has no `self`."""

        def call(*args: Any, **kwargs: Any) -> Any:
            items, *rest = args if is_global else args[1:]
            note(name, items, is_global=is_global)
            return real(fresh(_SEED), items, *rest, **kwargs)

        return call

    patch(torch, "randperm").around(randperm)
    patch(random, "shuffle").instead(fixed("random.shuffle", random.Random.shuffle, random.Random, is_global=True))
    patch(random.Random, "shuffle").instead(fixed("shuffle", random.Random.shuffle, random.Random, is_global=False))
    legacy, modern, make = numpy.random.RandomState, numpy.random.Generator, numpy.random.default_rng
    names = ("shuffle", "permutation")
    for name in names:
        patch(numpy.random, name).instead(fixed(f"numpy.random.{name}", getattr(legacy, name), legacy, is_global=True))
    methods = {name: fixed(name, getattr(modern, name), make, is_global=False) for name in names}
    subclass = type("Generator", (modern,), methods)  # numpy's own classes cannot be changed
    patch(numpy.random, "default_rng").instead(lambda seed=None: subclass(make(seed).bit_generator))
