"""Notes what a job saves and restores by itself. The `Recorder` collects this as evidence for failure messages.

`Restoring` watches a restart. `OwnState` finds save and restore methods of a loader, its sampler or its dataset that
the job never uses, which become `Facts.unused_methods`.
"""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader

from ...patching.patches import patch
from ...patching.torch_internals import before_each_iterator
from ...records.history import Facts
from .sites import site

_SETTERS = {
    "torch": [(torch, "set_rng_state"), (torch.random, "set_rng_state")],
    "cuda": [*product((torch.cuda, torch.cuda.random), ("set_rng_state", "set_rng_state_all"))],
    "numpy": [(numpy.random, "set_state")],
    "random": [(random, "setstate")],
}
_SEEDERS = {"torch": (torch, "manual_seed"), "numpy": (numpy.random, "seed"), "random": (random, "seed")}

_SAVERS = ("state_dict", "get_state", "save_state", "save_state_rank", "save_checkpoint", "checkpoint", "save")
_RESTORERS = (
    *("load_state_dict", "set_state", "load_state", "restore_state", "restore_state_rank"),
    *("load_checkpoint", "restore", "load"),
)
_called: set[tuple[str, str]] = set()  # the class and the name of each save method that was called


class Restoring:
    """Notes where global RNGs are restored and then moved again, and whether a stateful DataLoader is restored."""

    def __init__(self, facts: Facts, position: Callable[[], int]) -> None:
        self._position = position
        self._facts = facts
        self._built: dict[int, tuple[str, bool]] = {}  # by a dataset's id: where its loader was, and if that has state
        self._has_loaded = False
        self._kinds: set[type] = set()
        patch(DataLoader, "__setattr__").before(self._note_a_loader)  # a subclass may not call its __init__
        for generator, setters in _SETTERS.items():
            for owner, name in setters:
                patch(owner, name).before(lambda *_, which=generator, **__: self._note_a_restore(which))
        for generator, (owner, name) in _SEEDERS.items():
            patch(owner, name).before(lambda *_, which=generator, **__: self._note_a_move(which, "seeding it"))
        before_each_iterator(self._note_an_iterator)

    def _note_a_restore(self, generator: str) -> None:
        self._facts.generators_set.add(generator)
        if not self._position():
            self._facts.generators_moved.pop(generator, None)

    def _note_an_iterator(self, loader: Any) -> None:
        if loader.generator is None:  # it then takes the seed of its workers from the global RNG, even if it has none
            self._note_a_move("torch", "iter(DataLoader)")

    def _note_a_move(self, generator: str, by: str) -> None:
        if not self._position() and generator in self._facts.generators_set:
            self._facts.generators_moved.setdefault(generator, (by, site()))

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


class OwnState:
    """Watches the save methods of each part of a loader that has both a save and a restore method."""

    def __init__(self, loader: Any) -> None:
        batch_sampler = getattr(loader, "batch_sampler", None)
        parts = {
            "loader": loader,
            "loader.sampler": getattr(loader, "sampler", None),
            "loader.batch_sampler": batch_sampler,
            "loader.batch_sampler.sampler": getattr(batch_sampler, "sampler", None),
        }
        # A stateful loader may call the dataset's methods in its workers, where we would not see it.
        if not (getattr(loader, "num_workers", 0) and hasattr(loader, "state_dict")):
            parts["loader.dataset"] = getattr(loader, "dataset", None)
        self._methods: dict[str, tuple[str, list[str], list[str]]] = {}  # by class: the part, and its methods
        for path, part in parts.items():
            kind = type(part)
            savers = _methods(kind, _SAVERS)
            restorers = _methods(kind, _RESTORERS)
            # accelerate's loaders have these methods even where they do not work.
            if savers and restorers and not kind.__module__.startswith("accelerate."):
                self._methods.setdefault(kind.__qualname__, (path, savers, restorers))
                for name in savers:
                    _watch(kind, name)

    def unused(self) -> list[str]:
        """Names each part's save and restore method, if none of its save methods was called."""
        return [
            f"{path}.{savers[0]} and {restorers[0]}"
            for kind, (path, savers, restorers) in self._methods.items()
            if not any((kind, name) in _called for name in savers)
        ]


def _methods(kind: type, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if inspect.isfunction(inspect.getattr_static(kind, name, None))]


def _watch(kind: type, name: str) -> None:
    patch(kind, name).before(lambda *_, **__: _called.add((kind.__qualname__, name)))
