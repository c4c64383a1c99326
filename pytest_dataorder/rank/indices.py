"""Follows the indices that a map-style dataset was asked for to the batch that gets recorded."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy
import torch
from torch.utils.data import Subset

from .torch_internals import after_each_batch

_DEEPEST = 3
_WIDEST = 8


class IndexTracker:
    """Goes by the tensors themselves, since a loop may look ahead, skip batches or read other loaders."""

    def __init__(self) -> None:
        self.dataset_size: int | None = None
        self._origins: dict[int, tuple[tuple[int, ...], int]] = {}  # by a living tensor's id: indices, dataset size
        self._watched: dict[int, object] = {}
        after_each_batch(self._note)

    def indices_of(self, batch: Any) -> tuple[int, ...] | None:
        origins = list(dict.fromkeys(self._origins[id(leaf)] for leaf in _arrays(batch) if id(leaf) in self._origins))
        if len(origins) != 1:  # none, or a mix of several loaders
            return None
        indices, self.dataset_size = origins[0]
        return indices

    def _note(self, dataset: Any, asked: Any, batch: Any) -> None:
        with suppress(TypeError, IndexError, NotImplementedError):  # keys that are no numbers, or no length
            indices = list(map(operator.index, asked if isinstance(asked, Iterable) else [asked]))
            while isinstance(dataset, Subset):  # ranks may hold different subsets of one dataset
                dataset, indices = dataset.dataset, [int(dataset.indices[index]) for index in indices]
            for leaf in _arrays(batch):
                self._origins[id(leaf)] = tuple(indices), len(dataset)
                self._watched[id(leaf)] = weakref.ref(leaf, partial(self._forget, id(leaf)))

    def _forget(self, key: int, reference: object) -> None:
        self._origins.pop(key, None)
        self._watched.pop(key, None)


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
