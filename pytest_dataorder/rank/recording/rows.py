"""Splits a batch into rows and fingerprints each, so that samples can be told apart without `ids=`.

It is not known which field identifies a sample, so the `Recorder` stores several candidates with each batch. Each is a
`View`: a field, and a way to read it.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy
from xxhash import xxh3_64_intdigest

from ...records.history import TOKEN_TYPE, Samples, Source, View

_MOST_VALUES = 2_000_000  # per rank and run; later batches get no views
_ROW_BYTES = 4096  # of a longer row only the start and the middle are read, which keeps recording fast
_MOST_PADDED = 1 << 20  # elements in a field that may be padded sequences
_SHORTEST_ROW = 8  # of tokens
_MOST_TOKENS = 2**25  # per rank and run, over all fields; those of later batches are not kept
_ITEM = re.compile(r"\[\d\]")


class RowReader:
    """Builds the views of each batch. `digest_of` calls `see` for every leaf, and `take` then returns the views."""

    def __init__(self) -> None:
        self._views: defaultdict[View, list[Hashable]] = defaultdict(list)
        self._padding: defaultdict[str, Counter[tuple[bool, Any]]] = defaultdict(Counter)
        self._items: defaultdict[str, dict[str, tuple[object, int]]] = defaultdict(dict)  # of short lists
        self._types: defaultdict[str, set[type]] = defaultdict(set)  # of the items of each list
        self._holds_tokens: dict[str, bool] = {}  # by field, as its first batch suggests
        self._values = self._tokens = 0

    @property
    def has_room(self) -> bool:
        """True until so many values have been recorded that further batches should get no views."""
        return self._values < _MOST_VALUES

    def see(self, field: str, value: Any, digest: int) -> None:
        if "[*]" in field:  # an item of a list of samples
            self._see_an_item(field, value, digest)
            return
        if _ITEM.search(field):  # a short list may be a record or a list of samples
            items = _ITEM.sub("[*]", field, count=1)
            self._see_an_item(items, value, digest)
            self._items[items][field] = _form(value)
        if isinstance(value, list) and value and all(type(item) is int and abs(item) < 2**63 for item in value):
            value = numpy.array(value)
        if isinstance(value, numpy.ndarray) and value.ndim and value.size:
            self._see_array(field, value)
        elif isinstance(value, list):
            self._views[View(Source.ROWS, field)] += [xxh3_64_intdigest(ascii(item).encode()) for item in value]
        elif type(value) is int:
            self._views[View(Source.NUMBERS, field)].append(value)
        else:
            self._views[View(Source.ROWS, field)].append(digest)

    def take(self) -> dict[View, Samples]:
        """Returns the views of the batch that was just seen, and gets ready for the next one."""
        # The fields of a record have one row per sample. Items of one kind and of several lengths are samples.
        ragged = {field for items in self._items.values() if _is_ragged(items.values()) for field in items}
        # Names among numbers make a record, however long it is.
        left_out = ragged | {field for field, types in self._types.items() if {str, int} <= types}
        views = {view: tuple(values) for view, values in self._views.items() if view.field not in left_out}
        self._views.clear()
        self._items.clear()
        self._types.clear()
        self._values += sum(map(len, views.values()))
        return views

    def _see_an_item(self, field: str, value: Any, digest: int) -> None:
        self._views[View(Source.ROWS, field)].append(digest)
        self._types[field].add(type(value))

    def _see_array(self, field: str, array: Any) -> None:
        whole_numbers = array.dtype.kind in "iu"
        if whole_numbers and array.size == len(array):
            self._views[View(Source.NUMBERS, field)] += array.reshape(-1).tolist()
        else:
            self._views[View(Source.ROWS, field)] += map(_fingerprint, array.reshape(len(array), -1))
        if array.ndim in (2, 3) and array.size <= _MOST_PADDED and array.dtype.kind in "biuf":
            self._views[View(Source.UNPADDED, field)] += map(_fingerprint, self._unpadded(field, array))
        self.see_tokens(field, array)

    def see_tokens(self, field: str, array: Any, digest: int = 0) -> None:
        """Keeps the rows of a field that may be text: its first rows are long enough, and are no mask."""
        if not (isinstance(array, numpy.ndarray) and array.dtype.kind in "iu" and array.ndim in (1, 2) and array.size):
            return
        if field not in self._holds_tokens:
            self._holds_tokens[field] = array.shape[-1] >= _SHORTEST_ROW and array.max() > 1
        if self._holds_tokens[field] and self._tokens < _MOST_TOKENS:
            self._tokens += array.size
            rows = array.astype(TOKEN_TYPE).reshape(-1, array.shape[-1])
            self._views[View(Source.TOKENS, field)] += [row.tobytes() for row in rows]

    def _unpadded(self, field: str, array: Any) -> list[Any]:
        """Returns the rows without their padding.

        The padding is taken to be the value and the side with the longest runs so far. Until there are any runs, it is
        zeros on the right.
        """
        steps = array.reshape(*array.shape[:2], -1)
        votes = self._padding[field]
        votes.setdefault((False, 0), 0)
        for on_left in (False, True):
            inward = steps if on_left else steps[:, ::-1]
            edges = inward[:, :1, :1]
            for edge, run in zip(edges.ravel().tolist(), _run_lengths(inward, edges), strict=True):
                if run > 1:
                    votes[on_left, edge] += run - 1
        (((on_left, value), _),) = votes.most_common(1)
        runs = _run_lengths(steps if on_left else steps[:, ::-1], value)
        return [row[run:] if on_left else row[: len(row) - run] for row, run in zip(steps, runs, strict=True)]


def _form(value: Any) -> tuple[object, int]:
    """Returns a leaf's element type and its length, or `(None, 0)` if it is no array or list."""
    if isinstance(value, numpy.ndarray) and value.ndim:
        return (value.dtype, value.ndim), len(value)
    return (type(value[0]), len(value)) if isinstance(value, list) and value else (None, 0)


def _is_ragged(forms: Iterable[tuple[object, int]]) -> bool:
    """True if the leaves have one element type and several lengths."""
    kinds, lengths = zip(*forms, strict=True)
    return len(set(kinds)) == 1 < len(set(lengths))


def _run_lengths(steps: Any, value: Any) -> list[int]:
    """Returns, for each row, how many of its leading steps hold nothing but `value`."""
    differs = (steps != value).any(axis=2)
    return numpy.where(differs.any(axis=1), differs.argmax(axis=1), steps.shape[1]).tolist()  # type: ignore[no-any-return]


def _fingerprint(row: Any) -> int:
    if row.nbytes <= 2 * _ROW_BYTES:
        return xxh3_64_intdigest(row.tobytes())
    flat = row.reshape(-1)
    taken = max(1, _ROW_BYTES // row.itemsize)
    return xxh3_64_intdigest(flat[:taken].tobytes() + flat[len(flat) // 2 :][:taken].tobytes())
