"""Works out which samples a batch holds when the job gives no `ids`.

Each batch is recorded under several views, such as dataset indices or fingerprints of a field's rows. This module picks
the view that best tells samples apart and recognises them in other epochs and runs. Rules that compare samples, and not
whole batches, then use that view in place of `ids`. See docs/how-it-works.md.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ...records.history import INDICES, History, Samples, Source, Stream, View
from ..thresholds import (
    AS_FINE,
    DISTINCT_ROWS,
    FEWEST_MOVED,
    FEWEST_SAMPLES,
    MOVED,
    MOVING,
    RECOGNISED,
    SHARED_SAMPLES,
    WELL_RECOGNISED,
)
from . import tokens

WHOLE_ROWS = View(Source.ROWS, "")
WHOLE_UNPADDED = View(Source.UNPADDED, "")
NOT_TOLD_APART = "the batches do not show which samples they hold. Tell us with ids=lambda batch: ..."


class Row(int):
    """A sample that is known only by the fingerprint of its contents."""

    def __repr__(self) -> str:
        return f"<{self % 16**6:06x}>"


def column(stream: Stream, view: View) -> Sequence[Samples]:
    """Returns the samples of each batch under a view, for as many leading batches as have that view."""
    if view.field or view == INDICES:
        return stream.views.get(view, [])
    return _whole_rows(stream, unpadded=view == WHOLE_UNPADDED)


def _whole_rows(stream: Stream, *, unpadded: bool) -> Sequence[Samples]:
    """Combines the fields of each batch into one fingerprint per sample."""
    fields: dict[str, list[Samples]] = {}
    for view, batches in stream.views.items():
        if view.source in (Source.NUMBERS, Source.ROWS):
            fields[view.field] = batches
    if unpadded:
        fields |= {view.field: batches for view, batches in stream.views.items() if view.source is Source.UNPADDED}
    length = max(map(len, fields.values()), default=0)
    columns = [fields[name] for name in sorted(fields) if len(fields[name]) == length]
    # Fields with another number of rows than most describe the batch, and not its samples.
    sizes = [tuple(map(len, batches)) for batches in columns]
    usual = max(sizes, key=lambda size: (max(size) > 1, sizes.count(size), sum(size)), default=())
    aligned = [batches for batches, size in zip(columns, sizes, strict=True) if size == usual]
    return [tuple(map(hash, zip(*batch, strict=True))) for batch in zip(*aligned, strict=True)]


def seen_through(stream: Stream, view: View) -> Stream:
    """Returns a copy of the stream in which the samples of this view take the place of `ids`."""
    samples = column(stream, view)
    if view.source not in (Source.INDICES, Source.NUMBERS):
        samples = [tuple(map(Row, batch)) for batch in samples]  # type: ignore[arg-type]
    return replace(stream, keys=[hash(batch) for batch in samples], inferred=samples, inferred_from=view)


def identified(expected: History, got: History, *more: History) -> list[History] | None:
    """Returns all the histories with their samples identified, by `ids` or else by the best view.

    The view is chosen from the first two histories. The result is None if no view identifies their samples.
    """
    histories = [expected, got, *more]
    if expected.streams[0].has_ids:
        return histories
    found = candidates(expected.streams, got.streams)
    best = best_of(found)
    if best is None:
        return None
    for rows in found:
        if rows.view == WHOLE_ROWS and _contradict(rows, best):
            best = rows
    with_samples = []
    for history in histories:
        streams = [seen_through(stream, best.view) for stream in history.streams]
        with_samples.append(replace(history, streams=streams))
    return with_samples


def _contradict(rows: Candidate, names: Candidate) -> bool:
    """True if distinct rows come again under other names, as from a dataset that ignores the index that it gets."""
    distinct, total = rows.variety
    if rows is names or rows.recognised < RECOGNISED or distinct < AS_FINE * total:
        return False
    expected = set(zip(_flat(rows.standard_epochs), _flat(names.standard_epochs), strict=False))
    got = list(zip(_flat(rows.other_epochs), _flat(names.other_epochs), strict=False))
    is_one_name_per_row = len(got) == len(_flat(rows.other_epochs)) == len(_flat(names.other_epochs))
    return is_one_name_per_row and sum(pair in expected for pair in got) < RECOGNISED * rows.recognised * len(got)


def _flat(epochs: list[list[list[Hashable]]]) -> list[Hashable]:
    return [sample for ranks in epochs for rank in ranks for sample in rank]


@dataclass(frozen=True)
class Candidate:
    """A view that might identify samples, with measures of how well it does so.

    `standard` has the streams of the run that serves as the baseline, and `other` those of the run compared with it.
    """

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
        """The number of distinct samples in the first epoch, added up over the two runs."""
        return sum(len(_pooled(epochs[0])) for epochs in (self.standard_epochs, self.other_epochs) if epochs)

    @cached_property
    def variety(self) -> tuple[int, int]:
        """The number of distinct samples and the number of rows in the baseline's first epoch, on its first rank."""
        first = self.standard_epochs[0][0]
        return len(set(first)), len(first)

    @cached_property
    def stable(self) -> bool:
        """True if the baseline's first two epochs share most of their samples. Augmented samples fail this test."""
        epochs = [_pooled(ranks) for ranks in self.standard_epochs[:2]]
        return len(epochs) == 2 and share_most(*epochs)

    @cached_property
    def recognised(self) -> float:
        """The fraction of the other run's samples that also occur in the baseline."""
        known = set[Hashable]().union(*map(_pooled, self.standard_epochs))
        rows = _flat(self.other_epochs)
        return sum(sample in known for sample in rows) / len(rows) if rows else 1

    @property
    def reliable(self) -> bool:
        """True if a sample can be recognised by this view when it comes again."""
        return self.view == INDICES or self.stable or self.recognised >= RECOGNISED


def candidates(standard: Sequence[Stream], other: Sequence[Stream]) -> list[Candidate]:
    """Returns the views that every batch of both runs has, and that tell samples apart."""
    complete = [Candidate(view, standard, other) for view in _complete_views(standard, other)]
    # A stream that wraps around repeats samples under every view. There, views are measured against the finest one.
    finest = max((candidate.variety[0] for candidate in complete), default=0)
    may_wrap = len(standard[0].epochs) == 1 and finest >= FEWEST_SAMPLES
    usable = []
    for candidate in complete:
        distinct, rows = candidate.variety
        if distinct >= max(2, DISTINCT_ROWS * rows) or (may_wrap and distinct >= AS_FINE * finest):
            usable.append(candidate)
    return usable


def _complete_views(standard: Sequence[Stream], other: Sequence[Stream]) -> list[View]:
    """Returns the views that every batch of both runs has."""
    streams = [stream for stream in (*standard, *other) if len(stream)]
    views = [WHOLE_ROWS, *(view for view in standard[0].views if view.source is not Source.TOKENS)]
    if any(view.source is Source.UNPADDED for view in views):
        views.append(WHOLE_UNPADDED)
    if len({stream.facts.dataset_size for stream in streams}) > 1:
        # The datasets differ, so one index means a different sample in each.
        views = [view for view in views if view != INDICES]
    return [view for view in views if all(len(column(stream, view)) == len(stream) for stream in streams)]


def best_of(found: Sequence[Candidate]) -> Candidate | None:
    """Picks the candidate that identifies samples best. Returns None if none is reliable."""
    shortlist = [candidate for candidate in found if candidate.reliable]
    if any(candidate.stable for candidate in shortlist):
        shortlist = [candidate for candidate in shortlist if candidate.stable or candidate.view == INDICES]
    finest = max((candidate.distinct for candidate in shortlist), default=0)
    shortlist = [candidate for candidate in shortlist if candidate.distinct >= AS_FINE * finest]
    if not shortlist:
        return None
    best = max(shortlist, key=lambda candidate: (candidate.recognised, candidate.view != INDICES, candidate.distinct))
    return most_readable(best, shortlist)


def most_readable(best: Candidate, found: Sequence[Candidate]) -> Candidate:
    """Swaps `best` for an equivalent view whose samples are numbers that the user knows, if there is such a view."""
    for source in (Source.NUMBERS, Source.INDICES):
        for candidate in found:
            if candidate.view.source is source and _pattern(candidate) == _pattern(best):
                return candidate
    return best


def look_the_same(run: History, other: History) -> bool:
    """True if the rows of `run` look unaugmented: they recur in its next epoch, or nearly all occur in `other`."""
    if run.fault or not len(run.streams[0]):
        return False
    for view in (WHOLE_ROWS, WHOLE_UNPADDED):
        if Candidate(view, run.streams, run.streams).stable:
            return True
        if not other.fault and Candidate(view, other.streams, run.streams).recognised >= WELL_RECOGNISED:
            return True
    return False


def have_moved(run: History, other: History) -> bool:
    """True if rows that both runs have come in other batches, or their tokens in other rows.

    Augmentation moves nothing. A small share is enough, since a rare source of a mixture may come late in the run.
    """
    if run.fault or other.fault:
        return False
    ours, theirs = ([column(stream, WHOLE_ROWS) for stream in history.streams] for history in (run, other))
    if _have_moved(ours, theirs, FEWEST_MOVED):
        return True
    found = tokens.identify(run.streams, other.streams)
    if found is None:
        return False
    our_rows = [[row.tolist() for row in text.rows] for text in found.standard]
    their_rows = [[row.tolist() for row in text.rows] for text in found.other]
    return _have_moved(our_rows, their_rows, FEWEST_MOVED * found.run_length)


def _have_moved(ours: Sequence[Sequence[Samples]], theirs: Sequence[Sequence[Samples]], fewest: int) -> bool:
    """Both are indexed as `[rank][place]`, and hold the items at each place."""
    known = {item for places in theirs for items in places for item in items}
    recognised = moved = 0
    for our_places, their_places in zip(ours, theirs, strict=True):
        for items, their_items in zip(our_places, their_places, strict=False):
            common = known.intersection(items)
            recognised += len(common)
            moved += len(common.difference(their_items))
    return moved >= max(fewest, MOVED * recognised)


def samples_identifiable_with_fixed_rng(plain: History, still: History) -> bool:
    """True if fixing the RNG changes a field, and that field then tells samples apart.

    `plain` is an ordinary run, and `still` is the same run with a fixed RNG. Augmented data passes this test. Data that
    is made up of random numbers does not.
    """
    if still.fault or not len(still.streams[0]):
        return False
    before = plain.streams[0].columns
    now = still.streams[0].columns
    views = [candidate.view for candidate in candidates(still.streams, still.streams)]
    return any(before.get(view.field) != now.get(view.field) for view in views)


def rows_behave_like_samples(view: View, single: Stream, ranks: Sequence[Stream]) -> bool:
    """True if the rows of a batch behave like samples, and not like the values of a single record.

    A sample comes once in an epoch, and its slot (its index in the batch) varies from one time to the next.
    `single` is the stream of a run with one rank.
    """
    first_epoch = column(single, view)[: len(single.epochs[0])]
    if view == INDICES or single.facts.drops_last is not None or max(map(len, first_epoch), default=1) == 1:
        return True  # a loader has put them together, or there is nothing to split
    slots_by_sample = defaultdict[Hashable, list[int]](list)
    for stream in (single, *ranks):
        for batch in column(stream, view):
            for slot, sample in enumerate(batch):
                slots_by_sample[sample].append(slot)
    recurring = [set(slots) for slots in slots_by_sample.values() if len(slots) > 1]
    rows = Counter(sample for batch in first_epoch for sample in batch)
    is_even = max(rows.values()) <= min(rows.values()) + 2  # a stream may wrap around, and a batch be padded
    return is_even and sum(len(slots) > 1 for slots in recurring) >= MOVING * len(recurring)


def in_one_piece(stream: Stream, view: View) -> Stream:
    """Returns a copy of the stream in which each whole batch counts as one sample."""
    whole: list[Samples] = [(Row(hash(batch)),) for batch in column(stream, view)]
    return replace(stream, keys=list(map(hash, whole)), inferred=whole, inferred_from=view)


def share_most(one: set[Hashable], other: set[Hashable]) -> bool:
    """True if most samples of the larger set are in both sets."""
    return len(one & other) >= SHARED_SAMPLES * max(len(one), len(other), 1)


def all_alike(history: History) -> bool:
    """True if the job has no `ids` and all its samples are equal, so that no order can be told from another."""
    first = history.streams[0]
    if first.has_ids:
        return False
    columns = [column(stream, WHOLE_ROWS) for stream in history.streams]
    rows = Counter(sample for batches in columns for batch in batches for sample in batch)
    # Batches of one size that still differ do so in a part that is not split into rows.
    shapes = {len(batch) for batch in columns[0]}
    return len(rows) == 1 and len(set(first.digests)) <= len(shapes)


def _pattern(candidate: Candidate) -> list[int]:
    """Numbers the samples in order of first appearance. Two views with the same pattern are equivalent."""
    numbers: dict[Hashable, int] = {}
    epochs = (*candidate.standard_epochs, *candidate.other_epochs)
    return [numbers.setdefault(sample, len(numbers)) for ranks in epochs for rank in ranks for sample in rank]


def _by_epoch_and_rank(streams: Sequence[Stream], view: View) -> list[list[list[Hashable]]]:
    """Returns the samples under a view, indexed as `[epoch][rank]`."""
    epochs: list[list[list[Hashable]]] = [[] for _ in range(max(len(stream.epochs) for stream in streams))]
    for stream in streams:
        batches = column(stream, view)
        for ranks, span in zip(epochs, stream.epochs, strict=False):
            ranks.append([sample for batch in batches[span.start : span.stop] for sample in batch])
    return epochs


def _pooled(ranks: list[list[Hashable]]) -> set[Hashable]:
    """Returns the distinct samples of all ranks together."""
    return set[Hashable]().union(*ranks)
