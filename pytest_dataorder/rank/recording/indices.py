"""Traces a recorded batch back to the DataLoader batch that it came from, and so to the dataset's indices.

The `Recorder` uses the indices to identify samples. For a script, the trace also shows where the epochs are.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import numpy
import torch
from torch.utils.data import Subset

from ...patching.patches import patch
from ...patching.torch_internals import LoaderPass, after_each_batch, grad_fn_of

_DEEPEST = 3  # levels of nesting that are searched for tensors
_WIDEST = 8  # items of a list or tuple that are searched
# The arguments of a torch call that may hold tensors. A dict is the memo of a deep copy, which holds a whole model.
_BUNDLES = frozenset({tuple, list})

Value = TypeVar("Value")


class Provenance(NamedTuple):
    """Says which DataLoader batch a tensor came from."""

    serial: int  # counts the batches of all loaders
    loader_pass: LoaderPass
    number: int  # within that pass
    dataset: Any
    indices: tuple[int, ...] | None
    whole: bool = True  # False for a slice of that batch, or a mix of it and others


class IndexTracker:
    """Remembers the provenance of each tensor and array that a DataLoader returns.

    It goes by the objects themselves and not by their order, since a loop may look ahead, skip batches or read other
    loaders.
    """

    def __init__(self) -> None:
        self.on_fetch: Callable[[Provenance, Any], None] | None = None
        provenances = WeakIdMap[Provenance]()
        self._known = provenances.by_id
        self._keep = provenances.note
        self._serials = count()
        after_each_batch(self._note)

    def provenance_of(self, batch: Any) -> Provenance | None:
        return joined([self._known[id(leaf)] for leaf in _arrays(batch) if id(leaf) in self._known])

    def derive(self, result: Any, sources: tuple[Any, ...]) -> None:
        """Passes the provenance of a call's arguments on to its result. This runs for every torch call of a script."""
        known = [argument for argument in sources if id(argument) in self._known]
        known += [
            leaf
            for argument in sources
            if type(argument) in _BUNDLES
            for leaf in _arrays(argument)
            if id(leaf) in self._known
        ]
        if not known:
            return
        provenance = self.provenance_of(known)
        if provenance is None:
            return
        source = known[0]
        for leaf in _arrays(result):
            if leaf.ndim and not grad_fn_of(leaf) and not getattr(leaf, "is_nested", False):
                is_slice = len(leaf) < len(source) and leaf.shape[1:] == source.shape[1:]
                self._keep(leaf, provenance._replace(whole=False) if is_slice else provenance)

    def _note(self, loader_pass: LoaderPass, asked: Any, batch: Any) -> None:
        dataset = loader_pass.dataset
        indices = None
        with suppress(TypeError, IndexError, NotImplementedError):  # no keys, keys that are no numbers, or no length
            numbers = list(map(operator.index, asked if isinstance(asked, Iterable) else [asked]))
            while isinstance(dataset, Subset):  # ranks may hold different subsets of one dataset
                numbers = [int(dataset.indices[index]) for index in numbers]
                dataset = dataset.dataset
            indices = tuple(numbers) if len(dataset) else None
        provenance = Provenance(next(self._serials), loader_pass, loader_pass.handed_over - 1, dataset, indices)
        for leaf in _arrays(batch):
            self._keep(leaf, provenance)
        if self.on_fetch:
            self.on_fetch(provenance, batch)


def joined(parts: list[Provenance]) -> Provenance | None:
    """Returns the provenance of a mix: that of its newest batch.

    It is None if there are no parts or several datasets.
    """
    newest = max(parts, key=lambda part: (part.serial, part.whole), default=None)
    if newest is None or all(part.serial == newest.serial for part in parts):
        return newest
    if all(part.dataset is newest.dataset for part in parts):
        return newest._replace(whole=False)
    return None


def _arrays(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, torch.Tensor | numpy.ndarray):
        yield value
    elif depth < _DEEPEST:
        if isinstance(value, tuple | list):
            items: Iterable[Any] = value[:_WIDEST]
        else:
            items = (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()
        for item in items:
            yield from _arrays(item, depth + 1)


class WeakIdMap(Generic[Value]):
    """Maps an object's `id` to a value until the object dies, so tensors and arrays are not kept alive.

    Hot code reads `by_id` directly, to save a call.
    """

    def __init__(self) -> None:
        self.by_id: dict[int, Value] = {}
        self._references: dict[int, object] = {}
        # torch refuses to swap tensors that have weak references, and `to_empty` or `load_state_dict` may swap.
        patch(torch.utils, "swap_tensors").before(self._let_go)

    def note(self, thing: Any, value: Value) -> None:
        key = id(thing)
        self.by_id[key] = value
        if key not in self._references:
            self._references[key] = weakref.ref(thing, partial(self._forget, key))

    def _let_go(self, t1: object, t2: object) -> None:
        self._forget(id(t1))
        self._forget(id(t2))

    def _forget(self, key: int, reference: object = None) -> None:
        self.by_id.pop(key, None)
        self._references.pop(key, None)
