"""Checks that the ranks and workers together get the samples that one rank without workers gets.

The `partition` check calls `compare`. Epochs with a fixed set of samples are judged with `tails.py`, which accepts
padding and dropped tails. Without a fixed set, `recurrence.py` looks for repeats. docs/how-it-works.md has the rules.

Throughout, `single` is the run on one rank, and a view is one way to identify samples without `ids`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ...records.history import INDICES, OWN_LOOP, SCRIPT, History, Samples, Source, Stream, View
from ...records.results import Evidence, Result, failed, passed
from ...records.warnings import (
    SINGLE_RANK_RUN,
    CheckWarning,
    EpochIsShorter,
    EpochLeavesSamplesOut,
    FewRepeats,
    RowsMayBeSamples,
    SamplesNotCompared,
)
from ...records.words import count
from ..batches import recurrence, samples, token_fields, tokens
from ..batches.recurrence import Repeats, Steps
from ..batches.sharing import Gap, Groups, about_repeats, leaders, twins, whole_epochs
from ..thresholds import CHANCE, NEARLY_HALF, PADDED, WELL_RECOGNISED, WHOLE_DATASET
from .tails import Epochs

_NUMBERED = (Source.INDICES, Source.NUMBERS)
_UNKNOWN = f"samples were not compared, since {samples.NOT_TOLD_APART}"


class Coverage(NamedTuple):
    """The result of the comparison. If `by_chance` is set, `partition` confirms it with another seed."""

    result: Result
    by_chance: bool = False  # samples were repeated, which sampling with replacement might also explain
    # The chance of the repeats in a correct job, and the failure to report if another seed makes them too unlikely.
    chance: float = 1
    if_confirmed: Result | None = None


def compare(history: History, groups: Groups, single: Stream, workers: int) -> Coverage:
    """Compares the samples of all ranks in `history` with those of `single`. Without `ids`, they are inferred."""
    if copies := _workers_with_equal_batches(history, groups, single, workers):
        return Coverage(copies)
    if single.has_ids:
        return _Comparison(history, groups, single, workers).judge()
    streams = leaders(history, groups)
    view = _best_view(streams, single)
    comparison = _Comparison(history, groups, single, workers)
    coverage = _compare_by_view(view, history, groups, single, workers) if view else comparison.judge()
    identified = view and (view == INDICES or samples.Candidate(view, [single], streams).recognised > WELL_RECOGNISED)
    is_unidentified = coverage.result.ok and not identified and not comparison.repeated_tokens.compared
    result = replace(coverage.result, samples_unidentified=is_unidentified)
    return coverage._replace(result=result)


def _workers_with_equal_batches(history: History, groups: Groups, single: Stream, workers: int) -> Result | None:
    """Fails if each batch is followed by its copy from the next worker. This holds however small the data is."""

    def has_copies(stream: Stream) -> bool:
        digests = stream.digests[: len(stream.epochs[0])]
        pairs = list(zip(digests[::workers], digests[1::workers], strict=False))
        return len(set(pairs)) > 1 and all(first == second for first, second in pairs)

    if workers < 2 or has_copies(single):
        return None
    for rank, *_ in groups:
        if has_copies(history.streams[rank]):
            advice = "give each worker its own share of the data, by torch.utils.data.get_worker_info()"
            headline = f"the workers of rank {rank} get the same batches"
            return failed("overlap", headline, fix=advice, rank=rank, epoch=0, step=1)
    return None


def _compare_by_view(view: View, history: History, groups: Groups, single: Stream, workers: int) -> Coverage:
    """Compares the runs with samples that are inferred from `view`.

    That a field's rows are samples is only a guess, and a failure has to rest on more. It stands if the rows behave as
    samples do, or if whole batches fail too. Otherwise it becomes a warning.
    """
    streams = leaders(history, groups)

    def judge_with(infer_samples: Callable[[Stream, View], Stream]) -> Coverage:
        inferred = replace(history, streams=[infer_samples(stream, view) for stream in history.streams])
        if same_batches := twins(inferred, groups):
            return Coverage(same_batches)
        return _Comparison(inferred, groups, infer_samples(single, view), workers).judge()

    by_rows = judge_with(samples.seen_through)
    if by_rows.result.ok or samples.rows_behave_like_samples(view, single, streams):
        return by_rows
    if view.source is not Source.NUMBERS and token_fields.layout_of([single, *streams]):
        return by_rows  # rows of text are no record's values
    by_batches = judge_with(samples.in_one_piece)
    if not by_batches.result.ok:
        return by_rows
    return Coverage(passed().with_warnings(RowsMayBeSamples(view.field, by_rows.result.headline)))


@dataclass(frozen=True)
class _Comparison:
    """Compares a run on several ranks or workers with the run on one rank. `judge` picks the rule that applies."""

    history: History
    groups: Groups
    single: Stream
    workers: int

    @cached_property
    def streams(self) -> list[Stream]:
        """The stream of the first rank in each group of replicas."""
        return leaders(self.history, self.groups)

    @cached_property
    def finished_epochs(self) -> int:
        """The number of epochs that both runs finished."""
        first, single = self.streams[0], self.single
        # A user's loop that takes as many steps on one rank as on several is ended by a step count.
        counts_steps = single.facts.driver in (OWN_LOOP, SCRIPT) and len(single) == len(first) and len(first.epochs) > 1
        return min(whole_epochs(stream, stream.facts.step_bound or counts_steps) for stream in (single, first))

    def judge(self) -> Coverage:
        if not self.finished_epochs:
            return self._judge_repeats(self._first_epoch_repeats(), self._why_stream_is_not_compared())
        if not self.single.has_ids:
            return self._judge_by_count() or self._judge_repeats(self._first_epoch_repeats(), _UNKNOWN)
        epochs = self._epochs(self.streams, self.single)
        if epochs.is_closed:
            return Coverage(self._judge_fixed_set(epochs))
        return self._judge_varying_set(epochs)

    def _judge_fixed_set(self, epochs: Epochs) -> Result:
        """Judges epochs that hold a fixed set of samples. Padding or a dropped tail has to explain each difference."""
        balances = [epochs.balance(epoch) for epoch in range(self.finished_epochs)]
        for epoch, balance in enumerate(balances):
            if not balance.explained:
                return self._failure(epochs, epoch)
        evidence = Evidence(samples=sum(got.total() for got in epochs.got))
        most_lost = max(balance.lost for balance in balances)
        return passed(evidence=evidence).with_warnings(*self._left_out_warnings(epochs, most_lost))

    def _judge_varying_set(self, epochs: Epochs) -> Coverage:
        """Judges epochs without a fixed set of samples. Only repeats count, or the loss of a whole share."""
        repeats = self._first_epoch_repeats()
        if epochs.single_repeats:
            return self._judge_repeats(repeats, "samples were not compared, since even one rank repeats some")
        shortfalls = [max(0, len(want) - got.total()) for want, got in zip(epochs.expected, epochs.got, strict=True)]
        for epoch, lost in enumerate(shortfalls):
            if epochs.lacks_a_share(epoch, lost):
                return Coverage(self._failure(epochs, epoch))
        if not repeats.beyond_chance and self.finished_epochs > 1:
            across = recurrence.across_ranks(epochs.ranks, epochs.single)
            if across.compared:
                repeats = across
        coverage = self._judge_repeats(
            repeats, "samples were not compared, since the epochs are too short. Use more data"
        )
        warnings = self._left_out_warnings(epochs, max(shortfalls))
        return coverage._replace(result=coverage.result.with_warnings(*warnings))

    def _judge_by_count(self) -> Coverage | None:
        """Fails if nearly half of the first epoch is missing. Rows that cannot be recognised can still be counted."""
        expected = _row_count(self.single)
        got = sum(_row_count(stream) for stream in self.streams)
        steps = len(self.streams[0].epochs[0])
        droppable = got // steps * max(1, self.workers)  # one batch for each rank and worker
        fewer_batches = len(self.streams) * steps <= (1 - NEARLY_HALF) * len(self.single.epochs[0])
        if fewer_batches and expected - got >= max(NEARLY_HALF * expected, droppable + 1):
            headline = f"epoch 0 has {count(got, 'sample')}, and {expected:,} in {SINGLE_RANK_RUN}"
            return Coverage(failed("missing", headline, epoch=0))
        return None

    def _first_epoch_repeats(self) -> Repeats:
        """Looks for repeats in the first epoch with each way to identify samples, and returns the worst finding."""
        single = self.single
        lag = max(1, self.workers)
        if self._rows_are_repacked:
            # A shard whose length is a multiple of a row's has the same rows in each lap, and the whole data has not.
            return self.repeated_tokens
        findings = []
        if single.has_ids:
            ranks = [_steps(stream, 0) for stream in self.streams]
            findings.append(recurrence.in_a_stream(ranks, _steps(single, 0), lag, inferred=single.inferred is not None))
            findings.append(recurrence.among_laps(ranks, _steps(single, 0), lag))
        if single.batches[0].ids is None:
            if samples.rows_behave_like_samples(samples.WHOLE_ROWS, single, self.streams):
                findings.append(self._repeats_by_content(samples.WHOLE_ROWS, lag))
            findings.append(self._repeats_by_content(None, lag))
            findings.append(self.repeated_tokens)
        worst = max(
            findings, key=lambda repeats: (repeats.beyond_chance, -repeats.chance, repeats.are_found, repeats.compared)
        )
        if worst.are_found or single.has_ids or self.repeated_tokens.compared:
            return worst
        return Repeats(0)  # Finding no repeat among rows that cannot be recognised shows nothing.

    def _repeats_by_content(self, view: View | None, lag: int) -> Repeats:
        """Counts equal rows as repeats, whatever else differs. Without a view, it uses batches."""

        def steps(stream: Stream) -> Steps:
            if view:
                batches = _steps(stream, 0, view)
            else:
                batches = [(digest,) for digest in stream.digests[: len(stream.epochs[0])]]
            return [tuple(map(samples.Row, batch)) for batch in batches]  # type: ignore[arg-type]

        ranks = [steps(stream) for stream in self.streams]
        return recurrence.in_a_stream(ranks, steps(self.single), lag, inferred=True)

    @cached_property
    def _tokens(self) -> tokens.Tokens | None:
        return tokens.identify([self.single], self.streams)

    @property
    def _rows_are_repacked(self) -> bool:
        """True if neither `ids` nor indices identify the samples, and the rows are no samples either."""
        view = self.single.inferred_from
        is_numbered = self.single.has_ids and (view is None or view == INDICES)
        if is_numbered or self._tokens is None:
            return False
        return self._tokens.are_repacked and self.repeated_tokens.compared > 0

    @cached_property
    def repeated_tokens(self) -> Repeats:
        """Looks for text that comes again in the first epoch, however it is packed."""
        if self._tokens is None:
            return Repeats(0)
        # An epoch's last batch may be padding.
        steps = min(len(stream.epochs[0]) for stream in self.streams) - bool(self.finished_epochs)
        return recurrence.among_tokens(self._tokens, steps, len(self.single.epochs[0]))

    def _why_stream_is_not_compared(self) -> str:
        if not (self.single.has_ids or self.repeated_tokens.compared):
            return _UNKNOWN
        return (
            "samples were not compared, since even one rank soon repeats some. "
            "The data is too small, or sampled at random"
        )

    def _judge_repeats(self, repeats: Repeats, why_not: str) -> Coverage:
        """Fails on more repeats than chance explains. If nothing was compared, it passes and warns with `why_not`."""
        if not repeats.compared:
            return Coverage(passed(why_not).with_warnings(SamplesNotCompared(why_not)))
        evidence = Evidence(samples=repeats.compared)
        if not repeats.are_found:
            return Coverage(passed(evidence=evidence))
        amount, unit = (repeats.tokens, "token") if repeats.tokens else (len(set(repeats.samples)), "sample")
        repeated = list(dict.fromkeys(repeats.samples))
        details, rank, step = about_repeats(self.history, self.groups, repeats.epoch, repeated)
        headline = (
            f"epoch {repeats.epoch} has at least {count(amount, unit)} more than once, "
            f"which {SINGLE_RANK_RUN} does not repeat"
        )
        details.append("we stopped counting there, so the overlap may be far larger")
        result = failed("overlap", headline, *details, rank=rank, epoch=repeats.epoch, step=step)
        if repeats.beyond_chance:
            return Coverage(result, by_chance=True, chance=CHANCE, if_confirmed=result)
        few = passed(evidence=evidence).with_warnings(FewRepeats(repeats.epoch, amount, unit))
        return Coverage(few, by_chance=True, chance=repeats.chance, if_confirmed=result)

    def _failure(self, epochs: Epochs, epoch: int) -> Result:
        gap = Gap.between(epochs.expected[epoch], epochs.got[epoch])
        balance = epochs.balance(epoch)
        # Beside a larger loss, fewer repeats than there are ranks may be padding.
        is_mainly_a_loss = balance.repeated < len(self.streams) < balance.lost
        overlap = balance.repeated > 0 and not is_mainly_a_loss
        return gap.failure("overlap" if overlap else "missing", epoch, self.history, self.groups, SINGLE_RANK_RUN)

    def _left_out_warnings(self, epochs: Epochs, lost: int) -> list[CheckWarning]:
        """Warns if an epoch that passed leaves out more samples than one dropped tail."""
        got = len(epochs.got[0])
        # Rows may look different in each epoch, and then only one epoch's can be counted.
        epochs_counted = 1 if isinstance(next(iter(epochs.got[0])), samples.Row) else None
        known = len(set().union(*epochs.expected[:epochs_counted], *epochs.got[:epochs_counted]))
        if lost >= epochs.global_batch:
            return [EpochIsShorter(lost)]
        if known - min(got, len(epochs.expected[0])) >= 2 * epochs.global_batch or known - got >= epochs.global_batch:
            return [EpochLeavesSamplesOut(got, len(epochs.expected[0]), known)]
        return []

    def _epochs(self, streams: Sequence[Stream], single: Stream) -> Epochs:
        whole = range(self.finished_epochs)
        shapes = set()
        for batch in single.between(0, len(single.epochs[0]) - 1):  # The last batch may be smaller anyway.
            shapes.add(tuple(field.kind for field in batch.fields.values()))
        return Epochs(
            [[_steps(stream, epoch) for stream in streams] for epoch in whole],
            [_steps(single, epoch) for epoch in whole],
            self.workers,
            single.facts.drops_last,
            len(shapes) > 1,
        )


def _best_view(streams: Sequence[Stream], single: Stream) -> View | None:
    """Chooses the view that best identifies samples in both runs. Returns None if no view does."""
    usable = [candidate for candidate in samples.candidates([single], streams) if _means_the_same_everywhere(candidate)]

    # Whole rows are what the model gets, so they overrule an index or a field wherever they can be recognised.
    rows = [candidate for candidate in usable if candidate.view in (samples.WHOLE_ROWS, samples.WHOLE_UNPADDED)]
    rows = [candidate for candidate in rows if _is_recognisable(candidate)]
    most_distinct = max((candidate.variety[0] for candidate in usable if candidate.reliable), default=0)
    rows = [candidate for candidate in rows if candidate.variety[0] >= most_distinct]
    best = max(rows, key=lambda candidate: candidate.recognised, default=None)
    if best:
        return samples.most_readable(best, usable).view

    # Rows that only some ranks share with the one-rank run have been augmented, which hides what indices show.
    if any(candidate.view == INDICES for candidate in usable):
        usable = [
            candidate for candidate in usable if candidate.view.source in _NUMBERED or _is_recognisable(candidate)
        ]
    best = samples.best_of(usable)
    return best.view if best else None


def _is_recognisable(candidate: samples.Candidate) -> bool:
    """True if the samples look the same in the next epoch, or nearly all look the same in both runs."""
    return candidate.stable or candidate.recognised > WELL_RECOGNISED


def _means_the_same_everywhere(candidate: samples.Candidate) -> bool:
    """False if the same number may stand for different samples on different ranks.

    A rank with a dataset of its own has its own indices, and a counter starts anew in each rank and worker.
    """
    single = candidate.standard_epochs[0][0]
    ranks = candidate.other_epochs[0]
    if candidate.view == INDICES:
        size = candidate.standard[0].facts.dataset_size
        unshared = len(ranks) > 1 and (ranks[0] == ranks[1] or len(ranks[0]) > WHOLE_DATASET * (size or 0))
        return not unshared or _labels_follow_indices(candidate.other)
    counts_up = candidate.view.source is Source.NUMBERS and single == sorted(single)  # type: ignore[type-var]
    if not counts_up:
        return True
    distinct = len({number for rank in ranks for number in rank})
    total = sum(map(len, ranks))
    is_a_local_counter = distinct < total <= PADDED * len(single)
    return not is_a_local_counter


def _labels_follow_indices(streams: Sequence[Stream]) -> bool:
    """True if some field that varies has the same value for an index on every rank, as in a shared dataset."""
    for view in streams[0].views.keys() - {INDICES}:
        batches: list[tuple[Samples, Samples]] = []
        for stream in streams:
            batches.extend(zip(_steps(stream, 0, INDICES), _steps(stream, 0, view), strict=False))
        if all(len(indices) == len(values) for indices, values in batches):
            pairs = {pair for indices, values in batches for pair in zip(indices, values, strict=True)}
            value_by_index = dict(pairs)
            if len(value_by_index) == len(pairs) and len(set(value_by_index.values())) > 1:
                return True
    return False


def _row_count(stream: Stream) -> int:
    """Counts the rows of the first epoch."""
    return sum(map(len, _steps(stream, 0, samples.WHOLE_ROWS)))


def _steps(stream: Stream, epoch: int, view: View | None = None) -> Steps:
    """Returns the samples of each batch in an epoch, by `view` if it is given, and otherwise by the stream's ids."""
    span = stream.epochs[epoch]
    if view:
        return samples.column(stream, view)[span.start : span.stop]
    return list(stream.samples(span.start, span.stop))
