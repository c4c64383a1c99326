"""Records which RNGs a dataset uses while it is read, in the rank and in its DataLoader workers.

The records go to the run's folder. The `variety` check uses them to find random numbers that repeat.
"""

from __future__ import annotations

import multiprocessing
import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any
from uuid import uuid4

import torch
from torch.utils.data import IterableDataset, get_worker_info
from xxhash import xxh3_64_intdigest

from ...disk.journal import RunFolder
from ...errors import UsageError
from ...patching.draws import GLOBAL, KINDS
from ...patching.torch_internals import around_each_fetch, fetcher_parts
from ...records.history import Draw
from ...records.plan import WATCHED_FETCHES, Plan
from ..identity import this_rank
from .digest import digest_of

_MOST_OBJECTS = 300  # that one search for RNGs visits
_MOST_ITEMS = 16  # that it follows in each list, tuple or dict
# An RNG that is seldom used is watched for this many fetches of a pass. Each fetch costs two digests of its state.
_MOST_FETCHES = 256


class DatasetRngWatch:
    """Records the first few fetches in which each RNG advances, in each pass through a dataset."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        around_each_fetch(self._fetch)

    def extend_to_spawned_workers(self) -> None:
        """Extends the watch to workers that are not forked.

        Such a worker unpickles its parent's multiprocessing configuration, and unpickling this object starts a new
        watch there.
        """
        multiprocessing.current_process()._config["dataorder"] = self  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_a_worker, (self._plan, self._folder, this_rank.rank)

    def _fetch(self, fetcher: Any, indices: object, fetch: Callable[[], Any]) -> Any:
        if "_dataorder" not in vars(fetcher):
            fetcher._dataorder = _Pass()
        watched: _Pass = fetcher._dataorder
        if watched.fetches >= _MOST_FETCHES:
            return fetch()
        if watched.fetches < 2:  # search again after the first fetch, which often creates the RNG
            watched.generators |= dict(_find_rngs(fetcher_parts(fetcher)))
        watched.fetches += 1
        is_early = watched.fetches <= WATCHED_FETCHES
        if is_early and (disturbed := watched.generators.get(self._plan.probe.advanced_dataset_rng or "")):
            KINDS[type(disturbed)].draw(disturbed)
        before = {
            name: _state_digest(rng) for name, rng in watched.generators.items() if watched.uses[name] < WATCHED_FETCHES
        }
        batch = fetch()
        moved = {name: state for name, state in before.items() if _state_digest(watched.generators[name]) != state}
        if moved:
            if not (is_early or watched.uses):  # only an early batch shows to which epoch the pass belongs
                self._write(fetcher.dataset, watched.key, {}, watched.first_fields)
            self._write(fetcher.dataset, watched.key, moved, self._fields_of(batch))
            watched.uses.update(moved.keys())
        elif watched.fetches == 1:
            watched.first_fields = self._fields_of(batch)
        return batch

    def _fields_of(self, batch: Any) -> frozenset[int] | None:
        with suppress(UsageError):  # such a batch is not the one that gets recorded
            return frozenset(field.digest for field in digest_of(batch, self._plan.ignore).fields.values())
        return None

    def _write(self, dataset: Any, key: int, states: dict[str, int], fields: frozenset[int] | None) -> None:
        if fields is None:
            return
        info = get_worker_info()
        worker = info.id if info else None
        draw = Draw(worker, key, isinstance(dataset, IterableDataset), states, fields)
        self._folder.add_draw(this_rank.rank, draw)


def _in_a_worker(plan: Plan, folder: RunFolder, rank: int) -> DatasetRngWatch:
    this_rank.rank = rank
    return DatasetRngWatch(plan, folder)


class _Pass:
    """Holds what is known about one process going through a dataset once."""

    def __init__(self) -> None:
        self.key = uuid4().int
        self.fetches = 0
        self.generators = dict(GLOBAL)
        self.uses = Counter[str]()  # for each RNG, the number of fetches in which it was seen to advance
        self.first_fields: frozenset[int] | None = None  # the digests of the first batch, if no RNG advanced for it


def _state_digest(rng: Any) -> int:
    state = KINDS[type(rng)].get_state(rng)
    # torch's state begins with its 64-bit seed, of which only the low 32 bits affect the random numbers.
    return xxh3_64_intdigest(state.numpy().tobytes()[8:] if torch.is_tensor(state) else pickle.dumps(state))


def _find_rngs(roots: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Searches breadth first from `roots`, and yields each RNG other than the global ones with a name for messages."""
    queue, seen = deque(roots.items()), {id(rng) for rng in GLOBAL.values()}
    while queue and len(seen) < _MOST_OBJECTS:
        path, part = queue.popleft()
        if id(part) in seen or isinstance(part, int | float | str | bytes | range | torch.Tensor | ModuleType):
            continue
        seen.add(id(part))
        if type(part) in KINDS:
            yield f"the generator `{path}`", part
        elif not type(part).__module__.startswith("pytest_dataorder."):
            queue += [(f"{path}{step}", item) for step, item in _references(part)]


def _references(part: Any) -> list[tuple[str, Any]]:
    """Returns the objects that `part` refers to, each with the suffix that leads to it, such as `.rng` or `[0]`."""
    if isinstance(part, FunctionType):
        named = {name: part.__globals__[name] for name in part.__code__.co_names if name in part.__globals__}
        named = {name: value for name, value in named.items() if _is_own(value, part.__module__)}
        for name, cell in zip(part.__code__.co_freevars, part.__closure__ or (), strict=True):
            with suppress(ValueError):  # not bound yet
                named[name] = cell.cell_contents
    elif isinstance(part, GeneratorType):
        named = dict(part.gi_frame.f_locals) if part.gi_frame else {}
    elif isinstance(part, MethodType):
        return [("", part.__self__), ("", part.__func__)]
    elif isinstance(part, partial):
        return [("", item) for item in (part.func, *part.args, *part.keywords.values())]
    elif isinstance(part, type):
        return []
    else:
        own_classes = [kind for kind in type(part).__mro__ if kind.__module__ == type(part).__module__ != "builtins"]
        named = {}
        for kind in own_classes:
            named |= {name: value for name, value in vars(kind).items() if _is_rng_or_data_method(name, value)}
        named |= getattr(part, "__dict__", {})
    inside = [(f".{name}", item) for name, item in named.items()]
    if type(part) in (list, tuple, dict):
        items = part.items() if isinstance(part, dict) else enumerate(part)
        inside += [(f"[{key!r}]", item) for key, item in islice(items, _MOST_ITEMS)]
    return inside


def _is_own(value: Any, module: str) -> bool:
    """True for a function's global that is worth searching: an RNG, or code and objects from the same module."""
    if type(value) in KINDS:
        return True
    definition = value if isinstance(value, FunctionType) else type(value)
    return definition.__module__ == module


def _is_rng_or_data_method(name: str, value: Any) -> bool:
    return type(value) in KINDS or name in ("__getitem__", "__iter__", "__call__")
