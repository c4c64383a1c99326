"""Finds each batch of a stream in its reference, for the timeline and the plot."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from ..records.history import Stream
from ..records.results import Relation, Span, Trace
from .symptoms import identifying_fields

_MOST_SPANS = 400


def trace(rank: int, reference: Stream, cut: int | None, other: Stream) -> Trace:
    keys, got = _keys(reference, other)
    places: dict[int | None, list[int]] = {}
    for position, key in enumerate(keys):
        places.setdefault(key, []).append(position)
    spans: list[Span] = []
    start, source = cut or 0, None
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
        if (
            last
            and last.relation == relation
            and source == (None if last.source is None else last.source + last.length)
        ):
            spans[-1] = last._replace(length=last.length + 1)
        else:
            spans.append(Span(position, 1, relation, source))
    if (end := start + len(other)) < len(reference):
        spans.append(Span(end, len(reference) - end, "missing", None))
    return Trace(rank, tuple(map(len, reference.epochs)), cut, tuple(_thinned(spans)))


def _keys(reference: Stream, other: Stream) -> tuple[Sequence[int | None], Sequence[int | None]]:
    """Ids if there are any; else whole batches, or the field by which most of them can be found."""
    choices: list[tuple[Sequence[Any], Sequence[Any]]] = [(reference.keys, other.keys)]
    if not reference.has_ids and not set(other.keys) <= set(reference.keys):
        names = [name for name in identifying_fields(reference) if name in other.columns]
        choices += [(reference.columns[name], other.columns[name]) for name in names]
    return min(choices, key=lambda choice: len(set(choice[1]) - set(choice[0])))


def _nearest(places: list[int] | None, position: int) -> int | None:
    if not places:
        return None
    index = bisect_left(places, position)
    return min(places[max(0, index - 1) : index + 1], key=lambda place: abs(place - position))


def _relation(reference: Stream, position: int, source: int | None, digest: int) -> Relation:
    if source is None:
        return "foreign"
    if source == position:
        return "same" if reference.digests[position] == digest else "values"
    if reference.locate(source)[1] == reference.locate(position)[1]:
        return "epoch"
    return "earlier" if source < position else "later"


def _thinned(spans: list[Span]) -> list[Span]:
    """A scattered stream has a span per batch. Each group of them is drawn as its longest wrong one."""
    size = -(-len(spans) // _MOST_SPANS)
    if size <= 1:
        return spans
    thinned = []
    for group in (spans[index : index + size] for index in range(1, len(spans), size)):
        typical = max(group, key=lambda span: (span.relation != "same", span.length))
        thinned.append(typical._replace(start=group[0].start, length=sum(span.length for span in group)))
    return [spans[0], *thinned]
