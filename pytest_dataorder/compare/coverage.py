"""Whether the ranks and workers get the samples that one rank without workers gets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ..records.history import INDICES, OWN_LOOP, SCRIPT, History, Source, Stream, View
from ..records.results import Evidence, Result, failed, passed
from ..records.warnings import (
    SINGLE_RANK_RUN,
    CheckWarning,
    EpochIsShorter,
    EpochLeavesSamplesOut,
    FewRepeats,
    RowsMayBeSamples,
    SamplesNotCompared,
)
from ..records.words import count
from . import recurrence, samples
from .recurrence import Repeats, Steps
from .sharing import Gap, Groups, about_repeats, leaders, twins, whole_epochs
from .tails import Epochs
from .thresholds import NEARLY_HALF, PADDED, WELL_RECOGNISED, WHOLE_DATASET

_NUMBERED = (Source.INDICES, Source.NUMBERS)
_UNKNOWN = f"samples were not compared, since {samples.NOT_TOLD_APART}"


class Coverage(NamedTuple):
    result: Result
    by_chance: bool = False  # samples came again, and random draws might do that too


def compare(history: History, groups: Groups, single: Stream, workers: int) -> Coverage:
    if single.has_ids:
        return _Comparison(history, groups, single, workers).judge()
    streams = leaders(history, groups)
    view = _view_of(streams, single)
    found = (
        _guessing(view, history, groups, single, workers)
        if view
        else _Comparison(history, groups, single, workers).judge()
    )
    is_seen = view and (view == INDICES or samples.Candidate(view, [single], streams).recognised > WELL_RECOGNISED)
    return found._replace(result=replace(found.result, samples_unidentified=found.result.ok and not is_seen))


def _guessing(view: View, history: History, groups: Groups, single: Stream, workers: int) -> Coverage:
    """A failure has to rest on more than the guess that a field's rows are samples."""
    streams = leaders(history, groups)

    def going_by(see: Callable[[Stream, View], Stream]) -> Coverage:
        seen = replace(history, streams=[see(stream, view) for stream in history.streams])
        result = twins(seen, groups)
        return Coverage(result) if result else _Comparison(seen, groups, see(single, view), workers).judge()

    found = going_by(samples.seen_through)
    if (
        found.result.ok
        or samples.fill_their_slots(view, single, streams)
        or not going_by(samples.in_one_piece).result.ok
    ):
        return found
    return Coverage(passed().with_warnings(RowsMayBeSamples(view.field, found.result.headline)))


@dataclass(frozen=True)
class _Comparison:
    history: History
    groups: Groups
    single: Stream
    workers: int

    @cached_property
    def streams(self) -> list[Stream]:
        return leaders(self.history, self.groups)

    @cached_property
    def whole(self) -> int:
        """The epochs that both runs finished."""
        first, single = self.streams[0], self.single
        # An own loop that takes as many steps on one rank as on several is counting steps.
        counts_steps = single.facts.driver in (OWN_LOOP, SCRIPT) and len(single) == len(first) and len(first.epochs) > 1
        return min(whole_epochs(stream, stream.facts.step_bound or counts_steps) for stream in (single, first))

    def judge(self) -> Coverage:
        if not self.whole:
            return self._verdict(self._in_the_first_epoch(), self._why_not_in_a_stream())
        if not self.single.has_ids:
            return self._by_number() or self._verdict(self._in_the_first_epoch(), _UNKNOWN)
        epochs = self._epochs(self.streams, self.single)
        return Coverage(self._closed(epochs)) if epochs.is_closed else self._open(epochs)

    def _closed(self, epochs: Epochs) -> Result:
        balances = [epochs.balance(epoch) for epoch in range(self.whole)]
        for epoch, balance in enumerate(balances):
            if not balance.explained:
                return self._failure(epochs, epoch)
        evidence = Evidence(samples=sum(got.total() for got in epochs.got))
        return passed(evidence=evidence).with_warnings(
            *self._left_out(epochs, max(balance.lost for balance in balances))
        )

    def _open(self, epochs: Epochs) -> Coverage:
        repeats = self._in_the_first_epoch()
        if epochs.single_repeats:
            reason = f"{'samples' if self.single.inferred else 'ids'} were not compared: a run with one rank repeats"
            return self._verdict(repeats, f"{reason} {'some' if self.single.inferred else 'ids'} itself")
        shortfalls = [max(0, len(want) - got.total()) for want, got in zip(epochs.expected, epochs.got, strict=True)]
        for epoch, lost in enumerate(shortfalls):
            if epochs.lacks_a_share(epoch, lost):
                return Coverage(self._failure(epochs, epoch))
        if not repeats.beyond_chance and self.whole > 1:
            across = recurrence.across_ranks(epochs.ranks, epochs.single)
            repeats = across if across.compared else repeats
        result, by_chance = self._verdict(repeats, "samples were not compared: the epochs are too short")
        return Coverage(result.with_warnings(*self._left_out(epochs, max(shortfalls))), by_chance)

    def _by_number(self) -> Coverage | None:
        """Rows that cannot be recognised can still be counted."""
        numbers = [sum(map(len, _steps(s, 0, samples.WHOLE_ROWS))) for s in (self.single, *self.streams)]
        expected, got = numbers[0], sum(numbers[1:])
        steps = len(self.streams[0].epochs[0])
        tails = got // steps * max(1, self.workers)
        fewer_batches = len(self.streams) * steps <= (1 - NEARLY_HALF) * len(self.single.epochs[0])
        if fewer_batches and expected - got >= max(NEARLY_HALF * expected, tails + 1):
            headline = f"epoch 0 has {count(got, 'sample')}, and {expected:,} in {SINGLE_RANK_RUN}"
            return Coverage(failed("missing", headline, epoch=0))
        return None

    def _in_the_first_epoch(self) -> Repeats:
        single, lag = self.single, max(1, self.workers)
        found = []
        if single.has_ids:
            ranks = [_steps(stream, 0) for stream in self.streams]
            found.append(recurrence.in_a_stream(ranks, _steps(single, 0), lag, inferred=single.inferred is not None))
        if single.batches[0].ids is None:
            rows = [samples.WHOLE_ROWS] * samples.fill_their_slots(samples.WHOLE_ROWS, single, self.streams)
            found += [self._unrecognised(view, lag) for view in (*rows, None, *_piece_views(single))]
        worst = max(found, key=lambda each: (each.beyond_chance, bool(each.samples), each.compared))
        # Finding no repeat among rows that cannot be recognised shows nothing.
        return worst if worst.samples or single.has_ids or self._pieces_are_recognised else Repeats(0)

    def _unrecognised(self, view: View | None, lag: int) -> Repeats:
        """Equal rows, batches or runs of tokens are a repeat, whatever else differs. None stands for batches."""

        def steps(stream: Stream) -> Steps:
            found = (
                _steps(stream, 0, view) if view else [(digest,) for digest in stream.digests[: len(stream.epochs[0])]]
            )
            return [tuple(map(samples.Row, batch)) for batch in found]  # type: ignore[arg-type]

        ranks, pieces = list(map(steps, self.streams)), view is not None and view.source is Source.PIECES
        return recurrence.in_a_stream(ranks, steps(self.single), lag, inferred=True, pieces=pieces)

    @property
    def _pieces_are_recognised(self) -> bool:
        return any(samples.Candidate(view, [self.single], self.streams).reliable for view in _piece_views(self.single))

    def _why_not_in_a_stream(self) -> str:
        if not (self.single.has_ids or self._pieces_are_recognised):
            return _UNKNOWN
        return (
            "samples were not compared: one rank repeats some so early that the data is too small, or drawn at random"
        )

    def _verdict(self, repeats: Repeats, why_not: str) -> Coverage:
        if not repeats.compared:
            return Coverage(passed(why_not).with_warnings(SamplesNotCompared(why_not)))
        evidence = Evidence(samples=repeats.compared)
        if not repeats.samples:
            return Coverage(passed(evidence=evidence))
        again = f"{count(len(set(repeats.samples)), 'sample')} more than once"
        if not repeats.beyond_chance:
            few = FewRepeats(repeats.epoch, len(set(repeats.samples)))
            return Coverage(passed(evidence=evidence).with_warnings(few), by_chance=True)
        details, rank, step = about_repeats(
            self.history, self.groups, repeats.epoch, list(dict.fromkeys(repeats.samples))
        )
        headline = f"epoch {repeats.epoch} has {again}, in a stretch in which {SINGLE_RANK_RUN} repeats none"
        result = failed("overlap", headline, *details, rank=rank, epoch=repeats.epoch, step=step)
        return Coverage(result, by_chance=True)

    def _failure(self, epochs: Epochs, epoch: int) -> Result:
        gap = Gap.between(epochs.expected[epoch], epochs.got[epoch])
        balance = epochs.balance(epoch)
        overlap = balance.repeated > 0 and not (balance.repeated < len(self.streams) < balance.lost)
        return gap.failure("overlap" if overlap else "missing", epoch, self.history, self.groups, SINGLE_RANK_RUN)

    def _left_out(self, epochs: Epochs, lost: int) -> list[CheckWarning]:
        """More than one tail."""
        got = len(epochs.got[0])
        # Rows may look different in each epoch, and then only one epoch's can be counted.
        counted = 1 if isinstance(next(iter(epochs.got[0])), samples.Row) else None
        known = len(set().union(*epochs.expected[:counted], *epochs.got[:counted]))
        if lost >= epochs.global_batch:
            return [EpochIsShorter(lost)]
        if known - min(got, len(epochs.expected[0])) >= 2 * epochs.global_batch or known - got >= epochs.global_batch:
            return [EpochLeavesSamplesOut(got, len(epochs.expected[0]), known)]
        return []

    def _epochs(self, streams: Sequence[Stream], single: Stream) -> Epochs:
        whole = range(self.whole)
        shapes = {
            tuple(field.kind for field in batch.fields.values())
            for batch in single.between(0, len(single.epochs[0]) - 1)
        }
        return Epochs(
            [[_steps(stream, epoch) for stream in streams] for epoch in whole],
            [_steps(single, epoch) for epoch in whole],
            self.workers,
            single.facts.drops_last,
            len(shapes) > 1,
        )


def _view_of(streams: Sequence[Stream], single: Stream) -> View | None:
    found = [each for each in samples.candidates([single], streams) if _means_the_same_everywhere(each)]
    # Whole rows are what the model gets, so they overrule an index or a field wherever they can be recognised.
    rows = [each for each in found if each.view in (samples.WHOLE_ROWS, samples.WHOLE_UNPADDED)]
    rows = [each for each in rows if each.stable or each.recognised > WELL_RECOGNISED]
    finest = max((each.variety[0] for each in found if each.reliable), default=0)
    best = max((each for each in rows if each.variety[0] >= finest), key=lambda each: each.recognised, default=None)
    if best:
        return samples.most_readable(best, found).view
    # Rows that only some ranks share with the one-rank run have been augmented, which hides what indices show.
    if any(each.view == INDICES for each in found):
        found = [
            each for each in found if each.view.source in _NUMBERED or each.stable or each.recognised > WELL_RECOGNISED
        ]
    return best.view if (best := samples.best_of(found)) else None


def _means_the_same_everywhere(candidate: samples.Candidate) -> bool:
    """A rank's own dataset has its own indices, and a counter starts anew in each rank and worker."""
    alone, ranks = candidate.standard_epochs[0][0], candidate.other_epochs[0]
    if candidate.view == INDICES:
        size = candidate.standard[0].facts.dataset_size
        unshared = len(ranks) > 1 and (ranks[0] == ranks[1] or len(ranks[0]) > WHOLE_DATASET * (size or 0))
        return not unshared or _labels_follow_indices(candidate.other)
    counts_up = candidate.view.source is Source.NUMBERS and alone == sorted(alone)  # type: ignore[type-var]
    return not (counts_up and len({n for rank in ranks for n in rank}) < sum(map(len, ranks)) <= PADDED * len(alone))


def _labels_follow_indices(streams: Sequence[Stream]) -> bool:
    """Whether some field that varies has the same value for an index on every rank."""
    for view in streams[0].views.keys() - {INDICES}:
        batches = [pair for s in streams for pair in zip(_steps(s, 0, INDICES), _steps(s, 0, view), strict=False)]
        if all(len(indices) == len(values) for indices, values in batches):
            pairs = {pair for indices, values in batches for pair in zip(indices, values, strict=True)}
            if len(dict(pairs)) == len(pairs) and len(set(dict(pairs).values())) > 1:
                return True
    return False


def _piece_views(stream: Stream) -> list[View]:
    return [view for view in stream.views if view.source is Source.PIECES]


def _steps(stream: Stream, epoch: int, view: View | None = None) -> Steps:
    span = stream.epochs[epoch]
    return samples.column(stream, view)[span.start : span.stop] if view else list(stream.samples(span.start, span.stop))
