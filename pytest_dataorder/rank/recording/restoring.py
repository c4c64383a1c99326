"""Notes what a restarted job restores by itself. The `Recorder` collects this as evidence for failure messages."""

import random
from itertools import product
from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader

from ...patching.patches import patch
from ...records.history import Facts
from .sites import site

_SETTERS = {
    "torch": [(torch, "set_rng_state"), (torch.random, "set_rng_state")],
    "cuda": [*product((torch.cuda, torch.cuda.random), ("set_rng_state", "set_rng_state_all"))],
    "numpy": [(numpy.random, "set_state")],
    "random": [(random, "setstate")],
}


class Restoring:
    """Notes which global RNGs get their state set, and whether a stateful DataLoader's state is loaded."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._built: dict[int, tuple[str, bool]] = {}  # by a dataset's id: where its loader was, and if that has state
        self._has_loaded = False
        self._kinds: set[type] = set()
        patch(DataLoader, "__setattr__").before(self._note_a_loader)  # a subclass may not call its __init__
        for generator, setters in _SETTERS.items():
            for owner, name in setters:
                patch(owner, name).before(lambda *_, which=generator, **__: facts.generators_set.add(which))

    def note_the_source(self, dataset: Any) -> None:
        """Records where the first batch's loader was built, and whether it has state that was never loaded."""
        self._facts.loader_site, has_state = self._built.get(id(dataset), ("", False))
        self._facts.loader_was_not_loaded = has_state and not self._has_loaded

    def _note_a_loader(self, loader: Any, name: str, value: Any) -> None:
        if name != "dataset":
            return
        has_state = hasattr(type(loader), "load_state_dict") and not type(loader).__module__.startswith("accelerate")
        if has_state and type(loader) not in self._kinds:
            self._kinds.add(type(loader))
            patch(type(loader), "load_state_dict").before(lambda *_, **__: setattr(self, "_has_loaded", True))
        self._built[id(value)] = site(), has_state
