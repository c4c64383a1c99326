"""An experiment with a fixed RNG: random numbers depend on the samples or the layer at hand, not on earlier calls.

`apply_plan` installs this. It lets runs be compared even if their RNG states differ. Between the points at which they
are reseeded, the generators run as usual, so rejection sampling still ends.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy
import torch
from xxhash import xxh32_intdigest

from ...patching.draws import of_gpus
from ...patching.torch_internals import after_each_hand_over, around_each_fetch, before_each_iterator


def fix_the_rng() -> None:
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
