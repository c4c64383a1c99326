"""The training state that no optimizer step shows: averaged weights, schedulers, loss scalers and early stopping."""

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

_SCORES = re.compile(r"best|wait|count|bad_epochs")
_FORECAST = 5_000, 200_000  # steps at least and at most; in between, twice its largest number


class Parts:
    """Two runs know an object by where it was made."""

    def __init__(self, plan: Plan, facts: Facts) -> None:
        self._plan, self._facts = plan, facts
        self._made: dict[int, tuple[weakref.ref[Any], str]] = {}
        self._loaded: set[int] = set()
        self._names: dict[str, str] = {}
        self._has_searched = False
        for kind in (nn.Module, Optimizer, LRScheduler, ReduceLROnPlateau, torch.amp.GradScaler):
            patch(kind, "__init__").before(self._note)
        patch(nn.Module, "__setstate__").before(self._note)  # as in a deep copy
        for kind in (nn.Module, Optimizer):
            patch(kind, "load_state_dict").before(lambda thing, *_, **__: self._loaded.add(id(thing)))

    def look(self, is_watched: Callable[[torch.Tensor], bool]) -> dict[str, Part]:
        if not self._has_searched:  # users write their own, so there is no class to listen to
            self._has_searched = True
            for each in gc.get_objects():
                if "EarlyStop" in type(each).__name__:
                    with suppress(TypeError):
                        self._made[id(each)] = weakref.ref(each), ""
        parts, numbers = {}, Counter[str]()
        is_asked = len(self._facts.state.steps) == self._plan.probe.forecast
        for thing, place in self._alive():
            kind, values = _state_of(thing, is_watched)
            if values := sketches(values.items()):
                numbers[key := f"{type(thing).__name__} {place}"] += 1
                key = f"{key} {numbers[key]}"
                if key not in self._names:
                    self._names[key] = name_of(thing)
                if (name := self._names[key]) in self._plan.ignore:
                    self._facts.ignored.add(name)
                    continue
                forecast = _forecast(thing) if is_asked and kind == "scheduler" else ()
                shown = f"`{name}` ({place})" if place else f"`{name}`"
                parts[key] = Part(kind, shown, values, self.never_loaded(thing), forecast)
        return parts

    def never_loaded(self, thing: Any) -> str | None:
        """Where it was made, if that is sure."""
        inner = list(thing.modules()) if isinstance(thing, nn.Module) else [thing]
        loaders = (nn.Module.load_state_dict, Optimizer.load_state_dict)
        is_heard = all(getattr(type(each), "load_state_dict", None) in loaders for each in inner)
        is_never = is_heard and self._loaded.isdisjoint(map(id, inner)) and id(thing) in self._made
        return self._made[id(thing)][1] or None if is_never else None

    def _note(self, thing: object, /, *args: object, **kwargs: object) -> None:
        if not torch.compiler.is_compiling():
            self._made[id(thing)] = weakref.ref(thing), site()

    def _alive(self) -> Iterator[tuple[Any, str]]:
        """Of modules, the outermost."""
        self._made = {key: made for key, made in list(self._made.items()) if made[0]() is not None}
        alive = [(made(), place) for made, place in self._made.values()]
        inner = {id(child) for each, _ in alive for child in vars(each).get("_modules", {}).values()}
        return ((each, place) for each, place in alive if id(each) not in inner)


def _state_of(thing: Any, is_watched: Callable[[torch.Tensor], bool]) -> tuple[PartKind, Mapping[str, Any]]:
    with suppress(AttributeError):  # it is not built yet
        if isinstance(thing, nn.Module):  # buffers may follow the batch at hand, as a teacher's statistics do
            return "module", {name: value for name, value in thing.named_parameters() if not is_watched(value)}
        if isinstance(thing, torch.amp.GradScaler):
            return "scaler", thing.state_dict()
        if isinstance(thing, LRScheduler) and not isinstance(thing, ReduceLROnPlateau):
            return "scheduler", vars(thing)
    is_judge = not isinstance(thing, nn.Module | Optimizer | torch.amp.GradScaler)
    return "scores", {name: value for name, value in vars(thing).items() if is_judge and _SCORES.search(name)}


def _forecast(scheduler: LRScheduler) -> tuple[tuple[float, ...], ...]:
    """The rates that a copy of it gives, for as long as it can be stepped."""
    optimizer, rates = scheduler.optimizer, []
    shared: dict[int, Any] = {id(each): each for group in optimizer.param_groups for each in group["params"]}
    settings = [each if isinstance(each, list | dict) else [each] for each in vars(scheduler).values()]
    largest = max((int(n) for each in settings for n in each if isinstance(n, numbers.Integral)), default=0)
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        copy = deepcopy(scheduler, shared | {id(optimizer.state): defaultdict(dict)})
        for _ in range(min(max(2 * largest, _FORECAST[0]), _FORECAST[1])):
            copy.step()
            rates.append(tuple(float(group["lr"]) for group in copy.optimizer.param_groups))
    return tuple(rates)
