"""The `elastic` check: a job that resumes on another layout must neither lose nor repeat samples.

A layout is a number of ranks and a number of workers. This module makes the runs, and `compare/elastic.py` judges them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

from ..compare import elastic, replicas, samples, sanity
from ..compare.scripts import epochs
from ..compare.sharing import leaders
from ..errors import UsageError
from ..planning.points import Point
from ..planning.restart import Restart
from ..planning.sources import source_of
from ..planning.trial import Needs, Trial
from ..records.options import MOST_LONE_RANKS, MOST_WORKERS, Options
from ..records.parsers import flag, numbers, option
from ..records.results import Evidence, Result, inconclusive, passed, skipped
from ..records.words import count
from .base import Check

_POINTS = (Point.MID_EPOCH_0, Point.MID_EPOCH_N)


@dataclass(frozen=True)
class Elastic(Check):
    name = "elastic"
    needs_whole_restarts = True
    in_all = False
    needs = Needs(offers=True, points=frozenset(_POINTS))

    resume_ranks: tuple[int, ...] = option((), numbers(1, MOST_LONE_RANKS))
    resume_workers: tuple[int, ...] = option((), numbers(0, MOST_WORKERS))
    resume_order: bool = option(False, flag)

    def is_implied(self, options: Options) -> bool:
        return bool(self.resume_ranks or self.resume_workers)

    def lacks(self, options: Options) -> str | None:
        if self.is_implied(options):
            return None
        return "elastic needs a layout to resume on: set resume_ranks= or resume_workers="

    def validate(self, options: Options) -> None:
        if self.resume_order and not self.is_implied(options):
            raise UsageError("resume_order= needs resume_ranks= or resume_workers=")
        for ranks in self.resume_ranks:
            options.validate_ranks(ranks)

    def judge(self, trial: Trial) -> Result:
        layouts = self._other_layouts(trial)
        if not layouts:
            return skipped("the layout to resume on is the cell's own")
        if trial.reference.history.streams[0].facts.step_bound:
            return inconclusive(
                "a step count ends this job, so no epoch has a fixed rest: run whole epochs for elastic"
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
        options, reference = trial.options, trial.reference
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
        history = trial.runs.run(new_plan)
        if fault := history.fault:
            result = sanity.of_run_error(fault, history, when)
            raised_before_first_batch = fault.raised and not len(history.streams[fault.rank])
            if raised_before_first_batch and not trial.runs.run(plan).fault:
                headline = f"{when}, the job refuses the new layout, so no sample is lost unnoticed: {fault.headline}"
                result = replace(result, symptom="refused", headline=headline)
        else:
            groups, new_groups = trial.groups, replicas.groups(history, options)
            starts = [restart.verdict.starts[group[0]] for group in groups]
            history = epochs.ending_like(history, reference.history)
            identified = samples.identified(reference.history, history)
            if not identified:
                return inconclusive(samples.NOT_TOLD_APART, cut=cut, plan=new_plan, samples_unidentified=True)
            before, after = identified
            layouts = elastic.Layouts(leaders(before, groups), starts, leaders(after, new_groups))
            result = elastic.judge(layouts, options.allow, self.resume_order, when)
            samples_seen = sum(len(batch) for stream in layouts.new for batch in stream.samples())
            result = result.with_evidence(Evidence(restarts=1, batches=history.batch_count, samples=samples_seen))
            if result.symptom in ("skipped", "repeated"):
                result = result.with_details(
                    "save a position that means the same on every layout, such as a count of samples"
                )
        return replace(result, cut=cut, plan=new_plan)
