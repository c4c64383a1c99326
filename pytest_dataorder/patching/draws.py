"""Handles the RNGs of torch, numpy and Python alike, and wraps the calls that take random numbers from them.

A *draw* is one such call, such as `torch.randn` or `random.choice`. Shuffles do not count as draws;
rank/injection/fixed_rng.py deals with them.
"""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy
import torch
from xxhash import xxh3_64_intdigest

from .patches import patch
from .torch_calls import torch_calls


class Kind(NamedTuple):
    """The operations on one class of RNG. Each takes the RNG as its first argument."""

    get_state: Callable[[Any], Any]
    set_state: Callable[[Any, Any], object]
    seed: Callable[[Any, int], object]
    draw: Callable[[Any], object]  # advances the RNG by taking a few numbers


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
# The global RNGs behind the functions of `numpy.random` and of `random`.
NUMPYS = numpy.random.get_state.__self__  # type: ignore[attr-defined]
PYTHONS = random.getstate.__self__  # type: ignore[attr-defined]
# The global RNGs, by the names that messages use for them.
GLOBAL = {
    "torch's global RNG": torch.default_generator,
    "numpy's global RNG": NUMPYS,
    "the global RNG of Python's `random`": PYTHONS,
}

# The names of the functions that are draws, for each library.
# `Tensor.random_` is left out, since that is how torch makes the seeds of samplers and workers.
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

Wrapper = Callable[[Any, Callable[[], Any]], Any]  # gets the RNG, and a function that performs the draw


def of_gpus() -> tuple[Any, ...]:
    """Returns the global RNG of each GPU. It is empty until CUDA is initialised, and in a process forked after that."""
    return torch.cuda.default_generators if torch.cuda.is_initialized() else ()  # type: ignore[no-untyped-call]


def digests_of_global_rngs() -> dict[str, int]:
    """Returns a digest of each global RNG's state, by the names of `Plan.generators`."""
    _, keys, index, *_ = NUMPYS.get_state()
    digests = {
        "torch": xxh3_64_intdigest(torch.default_generator.get_state().numpy().tobytes()),
        "numpy": xxh3_64_intdigest(keys, index),
        "random": hash(PYTHONS.getstate()[1]),
    }
    if of_gpus():
        digests["cuda"] = xxh3_64_intdigest(of_gpus()[torch.cuda.current_device()].get_state().numpy().tobytes())
    return digests


class _Nesting(threading.local):
    inside = False  # this thread is inside a draw, which may call other draws


def around_each_draw(wrapper: Wrapper) -> None:
    """Calls `wrapper(generator, draw)` in place of each draw of torch, numpy and Python."""

    def in_torch(call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if getattr(function, "__name__", None) not in OF_TORCH:
            return call(function, args, kwargs)
        return wrapper(kwargs.get("generator") or torch.default_generator, partial(call, function, args, kwargs))

    torch_calls().around(in_torch)
    around_each_draw_of_numbers(wrapper)


def around_each_draw_of_numbers(wrapper: Wrapper) -> None:
    """Like `around_each_draw`, but only for numpy and Python. A draw inside another draw is not wrapped."""
    nesting = _Nesting()

    def outermost(global_rng: object, draw: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if nesting.inside:
            return draw(*args, **kwargs)
        nesting.inside = True
        try:
            return wrapper(global_rng or args[0], partial(draw, *args, **kwargs))
        finally:
            nesting.inside = False

    # A module's functions use its global RNG. A method uses its `self`, which is the first argument.
    for owner, global_rng, names in (
        (random, PYTHONS, _OF_PYTHON),
        (random.Random, None, _OF_PYTHON),
        (numpy.random, NUMPYS, _OF_NUMPY),
        (numpy.random.RandomState, None, _OF_NUMPY),
        (numpy.random.Generator, None, _OF_NUMPY),
    ):
        for name in names:
            if hasattr(owner, name):
                patch(owner, name).around(partial(outermost, global_rng))
