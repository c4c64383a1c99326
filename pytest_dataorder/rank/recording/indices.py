"""Follows a DataLoader's batch, and the indices that its dataset was asked for, to the batch that gets recorded."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy
import torch
from torch.utils.data import Subset

from ...patching.torch_internals import LoaderPass, after_each_batch, grad_fn_of
from .weak_id_map import WeakIdMap

_DEEPEST = 3
_WIDEST = 8
_BUNDLES = frozenset({tuple, list, dict})


class Provenance(NamedTuple):
    serial: int  # counts the batches of all loaders
    loader_pass: LoaderPass
    number: int  # within that pass
    dataset: Any
    indices: tuple[int, ...] | None
    whole: bool = True  # and not a slice of that batch, or a mix of it and others


class IndexTracker:
    """Goes by the tensors themselves, since a loop may look ahead, skip batches or read other loaders."""

    def __init__(self) -> None:
        self.on_fetch: Callable[[Provenance, Any], None] | None = None
        provenances = WeakIdMap[Provenance]()
        self._known, self._keep = provenances.by_id, provenances.note
        self._serials = count()
        after_each_batch(self._note)

    def provenance_of(self, batch: Any) -> Provenance | None:
        return joined([self._known[id(leaf)] for leaf in _arrays(batch) if id(leaf) in self._known])

    def derive(self, result: Any, sources: tuple[Any, ...]) -> None:
        """What is computed from a batch comes from that batch too."""
        known = [each for each in sources if id(each) in self._known]  # this runs for every torch call
        known += [
            leaf for each in sources if type(each) in _BUNDLES for leaf in _arrays(each) if id(leaf) in self._known
        ]
        if not known or (found := self.provenance_of(known)) is None:
            return
        source = known[0]
        for leaf in _arrays(result):
            if leaf.ndim and not grad_fn_of(leaf) and not getattr(leaf, "is_nested", False):
                is_slice = len(leaf) < len(source) and leaf.shape[1:] == source.shape[1:]
                self._keep(leaf, found._replace(whole=False) if is_slice else found)

    def _note(self, loader_pass: LoaderPass, asked: Any, batch: Any) -> None:
        dataset, indices = loader_pass.dataset, None
        with suppress(TypeError, IndexError, NotImplementedError):  # no keys, keys that are no numbers, or no length
            numbers = list(map(operator.index, asked if isinstance(asked, Iterable) else [asked]))
            while isinstance(dataset, Subset):  # ranks may hold different subsets of one dataset
                numbers, dataset = [int(dataset.indices[index]) for index in numbers], dataset.dataset
            indices = tuple(numbers) if len(dataset) else None
        found = Provenance(next(self._serials), loader_pass, loader_pass.handed_over - 1, dataset, indices)
        for leaf in _arrays(batch):
            self._keep(leaf, found)
        if self.on_fetch:
            self.on_fetch(found, batch)


def joined(parts: list[Provenance]) -> Provenance | None:
    """None for a mix of several datasets."""
    newest = max(parts, key=lambda each: (each.serial, each.whole), default=None)
    if newest is None or all(each.serial == newest.serial for each in parts):
        return newest
    return newest._replace(whole=False) if all(each.dataset is newest.dataset for each in parts) else None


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
