"""The `elastic` check: a job that resumes on another layout must neither lose nor repeat samples.

A layout is a number of ranks and a number of workers. The rest of the interrupted epoch must hold exactly the samples
that were still to come, apart from padding and a dropped tail.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product, zip_longest
from math import ceil

from ..errors import UsageError
from ..records.history import History, Stream
from ..records.options import MOST_LONE_RANKS, MOST_WORKERS, Allow, Options
from ..records.parsers import Cli, flag, numbers, option
from ..records.results import Evidence, Result, failed, inconclusive, passed, skipped
from ..records.symptoms import WORDINGS
from ..records.warnings import InexactResume
from ..records.words import count, some
from .base import Check
from .batches import epochs, samples, sanity, sharing, token_counts
from .batches.recurrence import counted
from .batches.sharing import Gap, epoch_ids, global_batch, leaders, uneven
from .batches.symptoms import first_difference
from .runs import source_of
from .runs.cuts import Point
from .runs.restart import Restart
from .runs.trial import Needs, Trial
from .state import with_state_on_another_layout

_POINTS = (Point.MID_EPOCH_0, Point.MID_EPOCH_N)


@dataclass(frozen=True)
class Elastic(Check):
    name = "elastic"
    interruption = "after a resume on other ranks or workers"
    needs_whole_restarts = True
    in_all = False
    needs = Needs(offers=True, points=frozenset(_POINTS))

    resume_ranks: tuple[int, ...] = option(
        (), numbers(1, MOST_LONE_RANKS), cli=Cli("N,...", "also restart on these numbers of ranks")
    )
    resume_workers: tuple[int, ...] = option(
        (), numbers(0, MOST_WORKERS), cli=Cli("N,...", "also restart with these values of {workers}")
    )
    resume_order: bool = option(
        False, flag, cli=Cli("true|false", "whether such a restart has to keep the global order")
    )

    def is_implied(self, options: Options) -> bool:
        return bool(self.resume_ranks or self.resume_workers)

    def lacks(self, options: Options) -> str | None:
        if self.is_implied(options):
            return None
        return "elastic needs other ranks or workers to resume on, so set resume_ranks= or resume_workers="

    def validate(self, options: Options) -> None:
        if self.resume_order and not self.is_implied(options):
            raise UsageError("resume_order= needs resume_ranks= or resume_workers=")
        for ranks in self.resume_ranks:
            options.validate_ranks(ranks)

    def judge(self, trial: Trial) -> Result:
        layouts = self._other_layouts(trial)
        if not layouts:
            return skipped("the ranks and workers to resume on are the same that saved")
        if trial.reference.history.streams[0].facts.step_bound:
            return inconclusive(
                "a step count ends this job, so we cannot tell which samples an epoch has left",
                fix="run whole epochs for the elastic check",
            )
        results = []
        for ranks, workers in layouts:
            for restart in source_of(trial).mid_epoch():
                result = self._resume_on(trial, restart, ranks, workers)
                if not result.ok:
                    return result
                results.append(result)
        headline = "; ".join(dict.fromkeys(result.headline for result in results if result.headline))
        return passed(headline).drawing_on(*results)

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def _other_layouts(self, trial: Trial) -> list[tuple[int, int]]:
        """Returns each (ranks, workers) to resume on, except for the layout that saved."""
        cell = trial.cell
        layouts = product(self.resume_ranks or [cell.ranks], self.resume_workers or [cell.workers])
        return [layout for layout in layouts if layout != (cell.ranks, cell.workers)]

    def _resume_on(self, trial: Trial, restart: Restart, ranks: int, workers: int) -> Result:
        """Repeats `restart` on another layout, and judges which samples the job then sees.

        `restart` itself runs on the layout that saved, and shows which position its checkpoint holds.
        """
        plan, cut = restart.plan, restart.verdict.cut
        reference = trial.reference
        assert plan.most_batches is not None
        when = f"after resuming {cut} on {count(ranks, 'rank')} with {count(workers, 'worker')}"
        new_plan = replace(
            plan,
            plain=False,
            ranks=ranks,
            workers=workers,
            saves=frozenset(),
            most_batches=plan.most_batches * plan.ranks,
        )
        history = trial.runs.history_of(new_plan)
        if fault := history.fault:
            result = sanity.of_run_error(fault, history, when)
            raised_before_first_batch = fault.raised and not len(history.streams[fault.rank])
            if raised_before_first_batch and not trial.runs.history_of(plan).fault:
                headline = f"{when}, {fault.headline}. So no sample is lost unnoticed"
                result = replace(result, symptom="refused", headline=headline)
        else:
            history = epochs.ending_like(history, reference.history)
            result = self._compare(trial, restart, history, when)
            if result.samples_unidentified:
                return replace(result, cut=cut, plan=new_plan)
            if result.symptom in ("skipped", "repeated"):
                result = result.with_fix(WORDINGS["refused"].usual_fix)
            result = with_state_on_another_layout(result, restart, history, when)
        return replace(result, cut=cut, plan=new_plan)

    def _compare(self, trial: Trial, restart: Restart, resumed: History, when: str) -> Result:
        """Compares the samples of the two layouts, or their tokens if the new layout packs them into other rows."""
        groups, new_groups = trial.groups, sharing.replica_groups(resumed, trial.options)
        starts = [restart.verdict.starts[group[0]] for group in groups]
        old = History(leaders(trial.reference.history, groups))
        new = History(leaders(resumed, new_groups))
        evidence = Evidence(restarts=1, batches=resumed.batch_count)
        if tokens := token_counts.repacked(old, new):
            stretches = list(token_counts.stretches_of(tokens, old.streams, starts, new.streams))
            result = judge_tokens(stretches, trial.options.allow, self.resume_order)
            if result.ok:
                result = uneven(new.streams) or result
            rows = sum(len(text.row_lengths) for text in tokens.other)
            if not result.ok:
                result = replace(result, headline=f"{when}, {result.headline}")
            return result.with_evidence(replace(evidence, samples=rows))
        identified = samples.identified(trial.reference.history, resumed)
        if not identified:
            return inconclusive(samples.NOT_TOLD_APART, samples_unidentified=True)
        layouts = Layouts(leaders(identified[0], groups), starts, leaders(identified[1], new_groups))
        result = judge_layouts(layouts, trial.options.allow, self.resume_order, when)
        samples_seen = sum(len(batch) for stream in layouts.new for batch in stream.samples())
        return result.with_evidence(replace(evidence, samples=samples_seen))


def judge_tokens(stretches: Sequence[token_counts.Stretch], allow: Allow, in_order: bool) -> Result:
    """Judges a resume on another layout that packs its tokens into other rows.

    Each rank may pad its last batch, and each worker may drop one. But the tokens that were due right after the
    checkpoint are no such tail: they were in a packing buffer.
    """
    lost = repeated = 0
    for stretch in stretches:
        absent = int(stretch.absent.sum())
        if absent > stretch.tail:
            lost += absent
        elif not stretch.is_a_new_epoch:
            lost += stretch.absent_early(stretch.expected[0].text.workers)
        repeated += stretch.repeated(with_last_batch=False)
    per_row = stretches[0].tokens.per_row
    lost_rows, repeated_rows = ceil(lost / per_row), ceil(repeated / per_row)
    if lost_rows > allow.lost or repeated_rows > allow.repeated:
        headline = f"the job silently skips {count(lost, 'token')} and repeats {repeated:,}"
        return failed("skipped" if lost > repeated else "repeated", headline)
    if in_order:
        return failed("reshuffled", "the tokens are packed into other rows, so the global order differs")
    return passed().with_warnings(InexactResume(lost_rows, repeated_rows)) if lost or repeated else passed()


Steps = list[list[tuple[Hashable, ...]]]  # ids, by rank and step


@dataclass(frozen=True)
class Layouts:
    """The uninterrupted run (the reference) on the old layout, and the resumed run on the new one.

    Each has one stream per group of replicas. `starts` has the position of the checkpoint in each old stream.
    """

    old: Sequence[Stream]
    starts: Sequence[int]
    new: Sequence[Stream]

    @cached_property
    def epoch(self) -> int:
        """The epoch of the reference that the job should resume in."""
        return self.old[0].locate(self.starts[0])[0]

    @cached_property
    def reenters(self) -> bool:
        """True if the resumed run has any batch of the interrupted epoch."""
        return any(stream.labels[0] == self.old[0].labels[self.starts[0]] for stream in self.new if len(stream))

    @cached_property
    def owed(self) -> Steps:
        """The samples that were still to come in the interrupted epoch."""
        return [
            _steps(stream, start, stream.epochs[self.epoch].stop)
            for stream, start in zip(self.old, self.starts, strict=True)
        ]

    @cached_property
    def got(self) -> Steps:
        """The samples that the resumed run has in the interrupted epoch."""
        return _epoch_steps(self.new, 0) if self.reenters else [[]]

    @cached_property
    def whole(self) -> Counter[Hashable]:
        """All samples of the interrupted epoch in the reference."""
        return epoch_ids(self.old, self.epoch)

    @property
    def padding(self) -> int:
        """The number of samples that the reference itself repeats in the interrupted epoch."""
        return self.whole.total() - len(self.whole)

    @cached_property
    def batch(self) -> int:
        """The new global batch size. It is taken from the whole run, as the rest of an epoch can be too short."""
        return max(1, sum(max(map(len, stream.samples()), default=0) for stream in self.new))

    @property
    def later(self) -> list[tuple[int, int]]:
        """The number of each following epoch, as the reference and as the resumed run count it."""
        old_epochs = range(self.epoch + 1, len(self.old[0].epochs))
        return [(old, new) for new, old in enumerate(old_epochs, start=int(self.reenters))]


def judge_layouts(layouts: Layouts, allow: Allow, in_order: bool, when: str) -> Result:
    """Judges a resume on another layout.

    `in_order` also requires the same global order. `when` begins the headline of a failure.
    """
    if layouts.padding >= global_batch(layouts.old):
        return inconclusive(
            "ids repeat within an epoch of the uninterrupted run, so we cannot tell which are still to come",
            fix="give each sample an id of its own",
        )
    rest = _rest_of_epoch(layouts, allow)
    problem: Result | None = rest
    if rest.ok:
        problem = uneven(layouts.new) or _later_epochs(layouts)
    if problem is None and in_order:
        problem = _global_order(layouts)
    return replace(problem, headline=f"{when}, {problem.headline}") if problem else rest


def _rest_of_epoch(layouts: Layouts, allow: Allow) -> Result:
    """Fails if the interrupted epoch loses or repeats more than padding, a dropped tail or `allow` explains."""
    owed = counted(layouts.owed)
    got = counted(layouts.got)
    batch = layouts.batch
    padding = layouts.padding
    seen = layouts.whole - owed
    unseen = Counter(sample for sample in owed if sample not in seen)
    # A reference that drops its tail never had those samples. On the new layout they may take the place of others.
    unexpected = [sample for sample in got if sample not in layouts.whole]
    remaining = len(unseen) + len(unexpected)
    lost = list(unseen - got)
    again = got - unseen - Counter(unexpected)

    # A dropped tail is the end of the epoch, and is just what does not divide among the ranks or into batches.
    last_steps = -(-len(lost) // global_batch(layouts.old))  # rounded up
    tail = counted([steps[len(steps) - last_steps :] for steps in layouts.owed])
    from_the_tail = set(lost) <= set(tail)
    dropped = (
        from_the_tail and not padding and not again and len(lost) in (remaining % len(layouts.new), remaining % batch)
    )
    # The new layout may pad up to one global batch, on top of the reference's own padding.
    padding_limit = batch + padding if remaining % batch or padding else 1
    padded = not lost and again.total() < padding_limit
    allowed = len(lost) <= allow.lost and again.total() <= allow.repeated

    if allowed and lost and not dropped and allow.lost >= owed.total():
        return inconclusive(
            "allow= accepts more lost samples than the epoch had left", fix="use more data, or allow fewer"
        )
    if dropped and not got and not allowed:
        return inconclusive(
            f"the rest of epoch {layouts.epoch} is under one global batch, which may be dropped",
            fix="use more samples",
        )
    if len(unexpected) < max(batch, global_batch(layouts.old)) and (dropped or padded or allowed):
        result = passed(f"{count(len(lost), 'sample')} dropped, {again.total():,} padded" if lost or again else "")
        return result if dropped or padded else result.with_warnings(InexactResume(len(lost), again.total()))
    examples = {"skipped": lost, "repeated": list(again), "unexpected": unexpected}
    return failed(
        "skipped" if lost else "repeated",
        f"the rest of epoch {layouts.epoch} silently skips {count(len(lost), 'sample')} and repeats {again.total():,}",
        *(f"  {what}: {some(ids)}" for what, ids in examples.items() if ids),
        epoch=layouts.epoch,
        step=layouts.old[0].locate(layouts.starts[0])[1],
    )


def _later_epochs(layouts: Layouts) -> Result | None:
    """Fails if a later epoch is off by a global batch, or by any sample if the data divides evenly, or is extra."""
    for old, new in layouts.later:
        expected = epoch_ids(layouts.old, old)
        gap = Gap.between(expected, epoch_ids(layouts.new, new))
        exact = not layouts.padding and expected == layouts.whole and expected.total() % layouts.batch == 0
        limit = 1 if exact else max(layouts.batch, global_batch(layouts.old))
        if max(gap.missing, gap.surplus) >= limit:
            headline = f"epoch {old} has {count(gap.missing, 'sample')} missing and {gap.surplus:,} too many"
            return failed("skipped" if gap.missing else "repeated", headline, epoch=old, step=0)
    if len(layouts.new[0].epochs) > len(layouts.later) + layouts.reenters:
        return failed("overran", "the job goes on past its last epoch")
    return None


def _global_order(layouts: Layouts) -> Result | None:
    """Fails if the samples of an epoch, taken over all ranks, come in another order. Padding is left out."""
    epochs = [(layouts.epoch, layouts.owed, layouts.got)]
    epochs += [(old, _epoch_steps(layouts.old, old), _epoch_steps(layouts.new, new)) for old, new in layouts.later]
    for epoch, expected, got in epochs:
        length = max(0, counted(expected).total() - layouts.padding)
        if differs := _order_differs(expected, got, length):
            return failed(
                "reshuffled", f"epoch {epoch} has the right samples in another global order", differs, epoch=epoch
            )
    return None


def _order_differs(expected: Steps, got: Steps, length: int) -> str | None:
    """Says where the first `length` samples differ in order, or returns None if they do not.

    Ranks take a step's samples either in turns or in blocks. The order has to hold under one of the two.
    """
    for flatten in (_in_turns, _in_blocks):
        before, after = flatten(expected)[:length], flatten(got)[:length]
        at = first_difference(before[: len(after)], after)
        if at is None:
            return None
    return f"from sample {at} on, expected {some(before[at:])}, got {some(after[at:])}"


def _in_turns(steps: Steps) -> list[Hashable]:
    """Returns the global order if ranks take one sample each in turn, as with DistributedSampler."""
    by_rank = [chain.from_iterable(batches) for batches in steps]
    return [sample for turn in zip_longest(*by_rank) for sample in turn if sample is not None]


def _in_blocks(steps: Steps) -> list[Hashable]:
    """Returns the global order if each rank takes a contiguous block of the global batch."""
    order: list[Hashable] = []
    for step in zip_longest(*steps, fillvalue=()):
        for ids in step:
            order.extend(ids)
    return order


def _steps(stream: Stream, start: int, stop: int) -> list[tuple[Hashable, ...]]:
    return list(stream.samples(start, stop))


def _epoch_steps(streams: Sequence[Stream], epoch: int) -> Steps:
    """Returns the batches of an epoch on each rank that has this epoch."""
    spans = [(stream, stream.epochs[epoch]) for stream in streams if epoch < len(stream.epochs)]
    return [_steps(stream, span.start, span.stop) for stream, span in spans]
