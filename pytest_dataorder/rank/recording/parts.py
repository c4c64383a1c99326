"""Records the training state beside the trained model and its optimizers.

This covers averaged weights, schedulers, loss scalers and early stopping. `StateWatch` asks for these parts at the
start of a batch, and stores them in its snapshot.
"""

from __future__ import annotations

import gc
import numbers
import re
import warnings
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ...patching.patches import patch
from ...records.history import Facts
from ...records.plan import Plan
from ...records.state import Part, PartKind
from .sites import name_of, site
from .sketches import sketches

_SCORES = re.compile(r"best|wait|count|bad_epochs")  # attributes of early stoppers and of ReduceLROnPlateau
# The least and the most steps of a forecast. Within these limits, it is twice the scheduler's largest integer.
_FORECAST = 5_000, 200_000


class Parts:
    """Tracks the objects that may hold training state. Runs match them up by class and by the line that made them."""

    def __init__(self, plan: Plan, facts: Facts) -> None:
        self._plan, self._facts = plan, facts
        self._made: dict[int, tuple[weakref.ref[Any], str]] = {}  # by id: the object, and the line that made it
        self._loaded: set[int] = set()  # the ids of objects whose load_state_dict was called
        self._names: dict[str, str] = {}
        self._has_searched = False
        for kind in (nn.Module, Optimizer, LRScheduler, ReduceLROnPlateau, torch.amp.GradScaler):
            patch(kind, "__init__").before(self._note)
        patch(nn.Module, "__setstate__").before(self._note)  # as in a deep copy
        for kind in (nn.Module, Optimizer):
            patch(kind, "load_state_dict").before(lambda thing, *_, **__: self._loaded.add(id(thing)))

    def look(self, is_watched: Callable[[torch.Tensor], bool], position: int) -> dict[str, Part]:
        """Sketches every tracked object that is alive. Parameters for which `is_watched` is True are left out."""
        if not self._has_searched:
            self._has_searched = True
            self._find_early_stoppers()
        parts = {}
        counts = Counter[str]()
        wants_forecast = position == self._plan.probe.forecast
        for thing, place in self._alive():
            kind, values = _state_of(thing, is_watched)
            if values := sketches(values.items()):
                key = f"{type(thing).__name__} {place}"
                counts[key] += 1
                key = f"{key} {counts[key]}"
                if key not in self._names:
                    self._names[key] = name_of(thing)
                if (name := self._names[key]) in self._plan.ignore:
                    self._facts.ignored.add(name)
                    continue
                forecast = _forecast(thing) if wants_forecast and kind == "scheduler" else ()
                shown = f"`{name}` ({place})" if place else f"`{name}`"
                parts[key] = Part(kind, shown, values, self.never_loaded(thing), forecast)
        return parts

    def never_loaded(self, thing: Any) -> str | None:
        """Returns the line that made `thing` if it is certain that no state was loaded into it, or else None."""
        inner = list(thing.modules()) if isinstance(thing, nn.Module) else [thing]
        loaders = (nn.Module.load_state_dict, Optimizer.load_state_dict)
        # Only calls of torch's own load_state_dict are seen, so an override may have run unnoticed.
        loads_are_seen = all(getattr(type(member), "load_state_dict", None) in loaders for member in inner)
        if loads_are_seen and self._loaded.isdisjoint(map(id, inner)) and id(thing) in self._made:
            return self._made[id(thing)][1] or None
        return None

    def _find_early_stoppers(self) -> None:
        """Searches the heap by class name. Users write their own early stoppers, so there is no class to patch."""
        for candidate in gc.get_objects():
            if "EarlyStop" in type(candidate).__name__:
                with suppress(TypeError):
                    self._made[id(candidate)] = weakref.ref(candidate), ""

    def _note(self, thing: object, /, *args: object, **kwargs: object) -> None:
        if not torch.compiler.is_compiling():
            self._made[id(thing)] = weakref.ref(thing), site()

    def _alive(self) -> Iterator[tuple[Any, str]]:
        """Returns the live objects with the lines that made them. Modules inside other modules are left out."""
        self._made = {key: made for key, made in list(self._made.items()) if made[0]() is not None}
        alive = [(made(), place) for made, place in self._made.values()]
        submodule_ids = {id(child) for thing, _ in alive for child in vars(thing).get("_modules", {}).values()}
        return ((thing, place) for thing, place in alive if id(thing) not in submodule_ids)


def _state_of(thing: Any, is_watched: Callable[[torch.Tensor], bool]) -> tuple[PartKind, Mapping[str, Any]]:
    """Returns which kind of part `thing` is, and the values that make up its state."""
    with suppress(AttributeError):  # it is not built yet
        if isinstance(thing, nn.Module):  # buffers may follow the batch at hand, as a teacher's statistics do
            return "module", {name: value for name, value in thing.named_parameters() if not is_watched(value)}
        if isinstance(thing, torch.amp.GradScaler):
            return "scaler", thing.state_dict()
        if isinstance(thing, LRScheduler) and not isinstance(thing, ReduceLROnPlateau):
            return "scheduler", vars(thing)
    may_keep_scores = not isinstance(thing, nn.Module | Optimizer | torch.amp.GradScaler)
    return "scores", {name: value for name, value in vars(thing).items() if may_keep_scores and _SCORES.search(name)}


def _forecast(scheduler: LRScheduler) -> tuple[tuple[float, ...], ...]:
    """Steps a copy of the scheduler far ahead, or until it raises, and returns the learning rates of each step."""
    optimizer = scheduler.optimizer
    rates = []
    # As deepcopy's memo, this keeps the parameters from being copied.
    shared: dict[int, Any] = {id(param): param for group in optimizer.param_groups for param in group["params"]}
    settings = [value if isinstance(value, list | dict) else [value] for value in vars(scheduler).values()]
    integers = (int(item) for setting in settings for item in setting if isinstance(item, numbers.Integral))
    largest = max(integers, default=0)
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        copy = deepcopy(scheduler, shared | {id(optimizer.state): defaultdict(dict)})
        for _ in range(min(max(2 * largest, _FORECAST[0]), _FORECAST[1])):
            copy.step()
            rates.append(tuple(float(group["lr"]) for group in copy.optimizer.param_groups))
    return tuple(rates)
