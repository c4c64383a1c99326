"""Tells samples apart without `ids`, by picking the view of the batches that does it best."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..records.history import INDICES, History, Samples, Source, Stream, View
from .thresholds import AS_FINE, DISTINCT_ROWS, FEWEST_SAMPLES, MOVING, RECOGNISED, SHARED_SAMPLES, WELL_RECOGNISED

WHOLE_ROWS = View(Source.ROWS, "")
WHOLE_UNPADDED = View(Source.UNPADDED, "")
NOT_TOLD_APART = "the batches do not show which samples they hold: add ids=lambda batch: ..."


class Row(int):
    """A sample that is known only by the fingerprint of its contents."""

    def __repr__(self) -> str:
        return f"<{self % 16**6:06x}>"


def column(stream: Stream, view: View) -> Sequence[Samples]:
    """Each batch's samples under a view, as far as the stream has that view."""
    if view.field or view == INDICES:
        return stream.views.get(view, [])
    fields = {each.field: of for each, of in stream.views.items() if each.source in (Source.NUMBERS, Source.ROWS)}
    if view == WHOLE_UNPADDED:
        fields |= {each.field: of for each, of in stream.views.items() if each.source is Source.UNPADDED}
    length = max(map(len, fields.values()), default=0)
    columns = [fields[name] for name in sorted(fields) if len(fields[name]) == length]
    # Fields with another number of rows than most describe the batch, and not its samples.
    sizes = [tuple(map(len, of)) for of in columns]
    usual = max(sizes, key=lambda size: (max(size) > 1, sizes.count(size), sum(size)), default=())
    aligned = [of for of, size in zip(columns, sizes, strict=True) if size == usual]
    return [tuple(map(hash, zip(*batch, strict=True))) for batch in zip(*aligned, strict=True)]


def seen_through(stream: Stream, view: View) -> Stream:
    """The stream as if `ids` had given this view."""
    samples = column(stream, view)
    if view.source not in (Source.INDICES, Source.NUMBERS):
        samples = [tuple(map(Row, batch)) for batch in samples]  # type: ignore[arg-type]
    return replace(stream, keys=[hash(batch) for batch in samples], inferred=samples, inferred_from=view)


def identified(expected: History, got: History, *more: History) -> list[History] | None:
    """All the histories with samples, or None if the first two do not show theirs."""
    histories = [expected, got, *more]
    if expected.streams[0].has_ids:
        return histories
    if (best := best_of(candidates(expected.streams, got.streams))) is None:
        return None
    return [replace(each, streams=[seen_through(stream, best.view) for stream in each.streams]) for each in histories]


@dataclass(frozen=True)
class Candidate:
    """One view of a standard run and of another run, and how well it does as their samples."""

    view: View
    standard: Sequence[Stream]
    other: Sequence[Stream]

    @cached_property
    def standard_epochs(self) -> list[list[list[Hashable]]]:
        return _by_epoch_and_rank(self.standard, self.view)

    @cached_property
    def other_epochs(self) -> list[list[list[Hashable]]]:
        return _by_epoch_and_rank(self.other, self.view)

    @cached_property
    def distinct(self) -> int:
        return sum(len(_pooled(epochs[0])) for epochs in (self.standard_epochs, self.other_epochs) if epochs)

    @cached_property
    def variety(self) -> tuple[int, int]:
        """The distinct values and the rows of one rank's first epoch."""
        first = self.standard_epochs[0][0]
        return len(set(first)), len(first)

    @cached_property
    def stable(self) -> bool:
        """Whether the samples look the same in the next epoch, as augmented ones do not."""
        epochs = [_pooled(ranks) for ranks in self.standard_epochs[:2]]
        return len(epochs) == 2 and share_most(*epochs)

    @cached_property
    def recognised(self) -> float:
        """The share of the other run's samples that the standard has too."""
        known = set[Hashable]().union(*map(_pooled, self.standard_epochs))
        rows = [sample for ranks in self.other_epochs for rank in ranks for sample in rank]
        return sum(sample in known for sample in rows) / len(rows) if rows else 1

    @property
    def reliable(self) -> bool:
        return self.view == INDICES or self.stable or self.recognised >= RECOGNISED


def candidates(standard: Sequence[Stream], other: Sequence[Stream]) -> list[Candidate]:
    """The views that cover both runs and tell samples apart."""
    streams = [stream for stream in (*standard, *other) if len(stream)]
    views = [WHOLE_ROWS, *(view for view in standard[0].views if view.source is not Source.PIECES)]
    if any(view.source is Source.UNPADDED for view in views):
        views.append(WHOLE_UNPADDED)
    if len({stream.facts.dataset_size for stream in streams}) > 1:  # then an index means another sample in each
        views = [view for view in views if view != INDICES]
    complete = [view for view in views if all(len(column(stream, view)) == len(stream) for stream in streams)]
    found = [Candidate(view, standard, other) for view in complete]
    # A stream that wraps around repeats every view; there the finest one is the measure.
    finest = max((each.variety[0] for each in found), default=0)
    wraps = len(standard[0].epochs) == 1 and finest >= FEWEST_SAMPLES
    return [
        each
        for each in found
        if each.variety[0] >= max(2, DISTINCT_ROWS * each.variety[1]) or (wraps and each.variety[0] >= AS_FINE * finest)
    ]


def best_of(found: Sequence[Candidate]) -> Candidate | None:
    found = [each for each in found if each.reliable]
    found = [each for each in found if each.stable or each.view == INDICES or not any(it.stable for it in found)]
    finest = max((each.distinct for each in found), default=0)
    found = [each for each in found if each.distinct >= AS_FINE * finest]
    best = max(found, key=lambda each: (each.recognised, each.view != INDICES, each.distinct), default=None)
    return best and most_readable(best, found)


def most_readable(best: Candidate, found: Sequence[Candidate]) -> Candidate:
    """A view that says the same in numbers which the user knows, if there is one."""
    for source in (Source.NUMBERS, Source.INDICES):
        for each in found:
            if each.view.source is source and _pattern(each) == _pattern(best):
                return each
    return best


def look_the_same(run: History, other: History) -> bool:
    """Whether a run's rows are those of the other, or else the same in each of its own epochs."""
    if run.fault or not len(run.streams[0]):
        return False
    return any(
        Candidate(view, run.streams, run.streams).stable
        or (not other.fault and Candidate(view, other.streams, run.streams).recognised >= WELL_RECOGNISED)
        for view in (WHOLE_ROWS, WHOLE_UNPADDED)
    )


def samples_identifiable_with_fixed_rng(plain: History, still: History) -> bool:
    """Whether a field that the draws had changed tells samples apart without them. Made-up data does not."""
    if still.fault or not len(still.streams[0]):
        return False
    before, now = plain.streams[0].columns, still.streams[0].columns
    views = [each.view for each in candidates(still.streams, still.streams)]
    return any(before.get(view.field) != now.get(view.field) for view in views)


def fill_their_slots(view: View, single: Stream, ranks: Sequence[Stream]) -> bool:
    """Whether rows behave as the samples of a batch do, and not as the numbers of one record.

    A sample comes once in an epoch, and lies now here and now there in its batch.
    """
    first = column(single, view)[: len(single.epochs[0])]
    if view == INDICES or single.facts.drops_last is not None or max(map(len, first), default=1) == 1:
        return True  # a loader has put them together, or there is nothing to split
    slots = defaultdict[Hashable, list[int]](list)
    for batch in (batch for stream in (single, *ranks) for batch in column(stream, view)):
        for slot, sample in enumerate(batch):
            slots[sample].append(slot)
    again = [set(each) for each in slots.values() if len(each) > 1]
    rows = Counter(sample for batch in first for sample in batch)
    is_even = max(rows.values()) <= min(rows.values()) + 2  # a stream may wrap around, and a batch be padded
    return is_even and sum(len(each) > 1 for each in again) >= MOVING * len(again)


def in_one_piece(stream: Stream, view: View) -> Stream:
    """As if each batch were one sample."""
    whole: list[Samples] = [(Row(hash(batch)),) for batch in column(stream, view)]
    return replace(stream, keys=list(map(hash, whole)), inferred=whole, inferred_from=view)


def share_most(one: set[Hashable], other: set[Hashable]) -> bool:
    return len(one & other) >= SHARED_SAMPLES * max(len(one), len(other), 1)


def all_alike(history: History) -> bool:
    """Whether every sample equals every other, so that no order could be told from another."""
    first = history.streams[0]
    if first.has_ids:
        return False
    columns = [column(stream, WHOLE_ROWS) for stream in history.streams]
    rows = Counter(sample for batches in columns for batch in batches for sample in batch)
    # Batches of one size that still differ do so in a part which is no row.
    shapes = {len(batch) for batch in columns[0]}
    return len(rows) == 1 and len(set(first.digests)) <= len(shapes)


def _pattern(candidate: Candidate) -> list[int]:
    """Which rows are the same sample, whatever the samples are called."""
    numbers: dict[Hashable, int] = {}
    epochs = (*candidate.standard_epochs, *candidate.other_epochs)
    return [numbers.setdefault(sample, len(numbers)) for ranks in epochs for rank in ranks for sample in rank]


def _by_epoch_and_rank(streams: Sequence[Stream], view: View) -> list[list[list[Hashable]]]:
    epochs: list[list[list[Hashable]]] = [[] for _ in range(max(len(stream.epochs) for stream in streams))]
    for stream in streams:
        batches = column(stream, view)
        for ranks, span in zip(epochs, stream.epochs, strict=False):
            ranks.append([sample for batch in batches[span.start : span.stop] for sample in batch])
    return epochs


def _pooled(ranks: list[list[Hashable]]) -> set[Hashable]:
    return set[Hashable]().union(*ranks)
