"""Finds the text in a batch: which field holds it, how it is padded, and how one row goes on in the next.

`tokens.py` reads the rows from here. A language model's rows meet in one of three ways. They follow each other, or each
repeats the last token of the one before, or they leave out a token that is only in the labels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from ...records.history import TOKEN_TYPE, Source, Stream, View
from ..thresholds import COMMONEST_TOKEN, PADDED_ROWS, SHIFTED_TOKENS

Rows = NDArray[numpy.int64]  # a field of one batch, as [row, offset]

_BATCHES_TO_CHOOSE_BY = 64


class Layout(NamedTuple):
    """How a job's batches hold its text."""

    view: View
    labels: View | None = None  # the same text one token later, which adds a token to each row
    rows_overlap: bool = False  # with that, a row's last token is also the first of the next
    padding: int | None = None


def layout_of(streams: Sequence[Stream]) -> Layout | None:
    """Works the layout out from the first batches of the first stream. Returns None if no field holds text."""
    first = streams[0]
    fields = {}
    for view in sorted(first.views):
        is_complete = all(len(stream.views.get(view, ())) == len(stream) for stream in streams)
        if view.source is Source.TOKENS and is_complete:
            fields[view] = list(islice(_field(first, view), _BATCHES_TO_CHOOSE_BY))
    texts = [view for view, batches in fields.items() if not _is_a_number_per_sample(first, view, batches)]
    if not texts:
        return None
    # Masks, positions and masked labels vary less than the text does.
    layout = Layout(max(texts, key=lambda view: _distinct_runs(fields[view])))
    for other in fields:
        if _is_shifted(fields[layout.view], fields[other]):
            layout = Layout(layout.view, labels=other)
        elif _is_shifted(fields[other], fields[layout.view]):
            layout = Layout(other, labels=layout.view)
        if layout.labels:
            break
    batches = list(islice(rows_of(first, layout), _BATCHES_TO_CHOOSE_BY))
    padding = _padding([row for rows in batches for row in rows])
    return layout._replace(rows_overlap=_overlap(batches, first.facts.workers or 1), padding=padding)


def rows_of(stream: Stream, layout: Layout) -> Iterator[list[NDArray[numpy.int64]]]:
    """Yields the rows of each batch, so that together they have each token of the text once."""
    labels = _field(stream, layout.labels) if layout.labels else None
    for rows in _field(stream, layout.view):
        if labels and (shifted := next(labels)).size == rows.size:
            rows = numpy.hstack([rows, shifted.reshape(rows.shape)[:, -1:]])
        if layout.rows_overlap:
            rows = rows[:, :-1]
        yield list(rows) if layout.padding is None else [row[row != layout.padding] for row in rows]


def _field(stream: Stream, view: View) -> Iterator[Rows]:
    for rows in stream.views.get(view, ()):
        tokens = numpy.frombuffer(b"".join(rows), TOKEN_TYPE)  # type: ignore[arg-type]
        yield tokens.astype(numpy.int64).reshape(len(rows), -1)


def _distinct_runs(batches: Sequence[Rows]) -> int:
    """Counts the distinct runs of eight values. Shorter ones would favour positions over a tiny vocabulary."""
    values = numpy.concatenate(batches, axis=None)
    runs = numpy.zeros(max(0, len(values) - 7), numpy.int64)
    for offset in range(8):
        runs = runs * 65_537 + values[offset : offset + len(runs)]  # it may overflow, as a hash may
    return len(numpy.unique(runs))


def _is_a_number_per_sample(stream: Stream, view: View, batches: Sequence[Rows]) -> bool:
    """True for a flat field that holds ids or labels, and not text, in which some tokens are far commoner than most."""
    if len(batches[0]) > 1:
        return False
    views = stream.batches[0].views
    size = batches[0].size
    if any(other.source is Source.UNPADDED and len(rows) == size for other, rows in views.items()):
        return True  # another field has a row for each of them
    if View(Source.UNPADDED, view.field) in views:
        return False  # it is a batch of one row
    _, counts = numpy.unique(numpy.concatenate(batches, axis=None), return_counts=True)
    return bool(counts.max() < COMMONEST_TOKEN * counts.mean())


def _is_shifted(inputs: Sequence[Rows], labels: Sequence[Rows]) -> bool:
    """True if the labels are the inputs one token later. They may be flattened."""
    if inputs is labels or any(rows.size != shifted.size for rows, shifted in zip(inputs, labels, strict=True)):
        return False
    equal = [rows[:, 1:] == shifted.reshape(rows.shape)[:, :-1] for rows, shifted in zip(inputs, labels, strict=True)]
    return bool(numpy.concatenate(equal, axis=None).mean() >= SHIFTED_TOKENS)


def _overlap(batches: Sequence[Sequence[NDArray[numpy.int64]]], workers: int) -> bool:
    """True if rows begin with the token that their worker's previous row ended in."""
    rows = [row for batch in batches[::workers] for row in batch]
    shared = [row[-1] for row, following in pairwise(rows) if row[-1] == following[0]]
    return len(set(shared)) > 1 and len(shared) >= SHIFTED_TOKENS * (len(rows) - 1)


def _padding(rows: Sequence[NDArray[numpy.int64]]) -> int | None:
    """Returns the token that many rows have twice at their start or their end, if there is one."""
    doubled = Counter[int]()
    for row in rows:
        doubled.update(int(pair[0]) for pair in (row[:2], row[-2:]) if pair[0] == pair[-1])
    for token, times in doubled.most_common(1):
        if times >= max(2, PADDED_ROWS * len(rows)):
            return token
    return None
