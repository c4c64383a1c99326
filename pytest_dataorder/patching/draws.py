"""Random generators of any kind, and the calls that draw values from them. A shuffle is no such call."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy
import torch

from .patches import patch
from .torch_calls import torch_calls


class Kind(NamedTuple):
    get_state: Callable[[Any], Any]
    set_state: Callable[[Any, Any], object]
    seed: Callable[[Any, int], object]
    draw: Callable[[Any], object]


KINDS: dict[type, Kind] = {
    torch.Generator: Kind(
        lambda rng: rng.get_state(),
        lambda rng, state: rng.set_state(state),
        lambda rng, seed: rng.manual_seed(seed),
        lambda rng: torch.rand(3, generator=rng),
    ),
    random.Random: Kind(random.Random.getstate, random.Random.setstate, random.Random.seed, random.Random.random),
    numpy.random.RandomState: Kind(
        lambda rng: rng.get_state(),
        lambda rng, state: rng.set_state(state),
        lambda rng, seed: rng.seed(seed),
        lambda rng: rng.random(3),
    ),
    numpy.random.Generator: Kind(
        lambda rng: rng.bit_generator.state,
        lambda rng, state: setattr(rng.bit_generator, "state", state),
        lambda rng, seed: setattr(rng.bit_generator, "state", type(rng.bit_generator)(seed).state),
        lambda rng: rng.random(3),
    ),
}
NUMPYS = numpy.random.get_state.__self__  # type: ignore[attr-defined]
PYTHONS = random.getstate.__self__  # type: ignore[attr-defined]
GLOBAL = {
    "torch's global generator": torch.default_generator,
    "numpy's global generator": NUMPYS,
    "the global generator of Python's `random`": PYTHONS,
}

# `Tensor.random_` is left out, since that is how torch draws the seeds of samplers and workers.
OF_TORCH = frozenset(
    {
        *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "normal", "bernoulli", "poisson"),
        *("multinomial", "uniform_", "normal_", "bernoulli_", "exponential_", "_sample_dirichlet", "_standard_gamma"),
    }
)
_OF_PYTHON = ("random", "uniform", "gauss", "normalvariate", "betavariate", "randint", "randrange", "choice", "choices")
_OF_NUMPY = (
    *("random", "random_sample", "rand", "randn", "randint", "integers", "uniform", "normal", "standard_normal"),
    *("choice", "beta", "binomial", "poisson", "exponential", "lognormal", "gamma", "dirichlet"),
)

Wrapper = Callable[[Any, Callable[[], Any]], Any]


def of_gpus() -> tuple[Any, ...]:
    """Their global generators: none until CUDA, or its stand-in, is in use."""
    return torch.cuda.default_generators


class _Nesting(threading.local):
    inside = False  # a draw, which may be made of others


def around_each_draw(wrapper: Wrapper) -> None:
    """`wrapper(generator, draw)` stands in for each."""

    def in_torch(call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if getattr(function, "__name__", None) not in OF_TORCH:
            return call(function, args, kwargs)
        return wrapper(kwargs.get("generator") or torch.default_generator, partial(call, function, args, kwargs))

    torch_calls().around(in_torch)
    around_each_draw_of_numbers(wrapper)


def around_each_draw_of_numbers(wrapper: Wrapper) -> None:
    """Those of numpy and of Python alone."""
    nesting = _Nesting()

    def outermost(shared: object, draw: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if nesting.inside:
            return draw(*args, **kwargs)
        nesting.inside = True
        try:
            return wrapper(shared or args[0], partial(draw, *args, **kwargs))
        finally:
            nesting.inside = False

    for owner, shared, names in (
        (random, PYTHONS, _OF_PYTHON),
        (random.Random, None, _OF_PYTHON),
        (numpy.random, NUMPYS, _OF_NUMPY),
        (numpy.random.RandomState, None, _OF_NUMPY),
        (numpy.random.Generator, None, _OF_NUMPY),
    ):
        for name in filter(partial(hasattr, owner), names):
            patch(owner, name).around(partial(outermost, shared))
