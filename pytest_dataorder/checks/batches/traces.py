"""Finds where each batch of a run lies in the uninterrupted run (the reference).

The resulting `Trace` goes with a failure, and the reports draw it as a timeline and a plot. No verdict depends on it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from ...records.history import Stream
from ...records.results import Relation, Span, Trace
from .symptoms import identifying_fields

_MOST_SPANS = 400


def trace(rank: int, reference: Stream, cut: int | None, other: Stream) -> Trace:
    """Returns one rank's batches in `other` as spans, each with one relation to the reference.

    `cut` is the position from which `other` resumed, or None if it ran from the start.
    """
    keys, got = _keys(reference, other)
    places: dict[int | None, list[int]] = {}
    for position, key in enumerate(keys):
        places.setdefault(key, []).append(position)
    spans: list[Span] = []
    start = cut or 0
    source = None  # where the reference has the current batch
    relation: Relation = "same"
    for position, (key, digest) in enumerate(zip(got, other.digests, strict=True), start):
        last = spans[-1] if spans else None
        if position < len(keys) and keys[position] == key and relation in ("same", "values", "foreign"):
            source = position
        elif source is not None and source + 1 < len(keys) and keys[source + 1] == key:
            source += 1
        else:
            source = _nearest(places.get(key), position)
        relation = _relation(reference, position, source, digest)
        if last and last.relation == relation and source == _next_source(last):
            spans[-1] = last._replace(length=last.length + 1)
        else:
            spans.append(Span(position, 1, relation, source))
    end = start + len(other)
    if end < len(reference):
        spans.append(Span(end, len(reference) - end, "missing", None))
    return Trace(rank, tuple(map(len, reference.epochs)), cut, tuple(_thinned(spans)))


def _next_source(span: Span) -> int | None:
    """Returns the source that a batch must have to extend the span."""
    return None if span.source is None else span.source + span.length


def _keys(reference: Stream, other: Stream) -> tuple[Sequence[int | None], Sequence[int | None]]:
    """Returns the keys by which to match the batches of the two streams.

    These are the ids if there are any. Otherwise they are digests of whole batches, or of the field that leaves the
    fewest batches unmatched.
    """
    choices: list[tuple[Sequence[Any], Sequence[Any]]] = [(reference.keys, other.keys)]
    if not reference.has_ids and not set(other.keys) <= set(reference.keys):
        names = [name for name in identifying_fields(reference) if name in other.columns]
        choices += [(reference.columns[name], other.columns[name]) for name in names]
    return min(choices, key=lambda choice: len(set(choice[1]) - set(choice[0])))


def _nearest(places: list[int] | None, position: int) -> int | None:
    """Returns the entry of the sorted `places` that is closest to `position`."""
    if not places:
        return None
    index = bisect_left(places, position)
    return min(places[max(0, index - 1) : index + 1], key=lambda place: abs(place - position))


def _relation(reference: Stream, position: int, source: int | None, digest: int) -> Relation:
    """Classifies the batch at `position`, given that the reference has it at `source`."""
    if source is None:
        return "foreign"
    if source == position:
        return "same" if reference.digests[position] == digest else "values"
    if reference.locate(source)[1] == reference.locate(position)[1]:
        return "epoch"
    return "earlier" if source < position else "later"


def _thinned(spans: list[Span]) -> list[Span]:
    """Merges spans until about `_MOST_SPANS` are left, since a scattered stream has one for each batch.

    Each merged group is drawn like its longest wrong span.
    """
    size = -(-len(spans) // _MOST_SPANS)  # rounded up
    if size <= 1:
        return spans
    thinned = []
    for index in range(1, len(spans), size):
        group = spans[index : index + size]
        typical = max(group, key=lambda span: (span.relation != "same", span.length))
        thinned.append(typical._replace(start=group[0].start, length=sum(span.length for span in group)))
    return [spans[0], *thinned]
