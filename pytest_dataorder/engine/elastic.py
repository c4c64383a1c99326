"""The `elastic` check: save on one layout, resume on another."""

from __future__ import annotations

from dataclasses import replace

from ..checks import cuts, elastic, sanity
from ..checks.partition import leaders
from ..options import POINTS
from ..report import Result, inconclusive, passed, skipped
from ..words import count
from . import resuming
from .trial import Reference, Trial


def check(trial: Trial, reference: Reference) -> Result:
    options, cell = trial.options, trial.cell
    layouts = [
        (ranks, workers)
        for ranks in options.resume_ranks or [cell.ranks]
        for workers in options.resume_workers or [cell.workers]
        if (ranks, workers) != (cell.ranks, cell.workers)
    ]
    if not layouts:
        return skipped("the layout to resume on is the cell's own")
    if reference.history.streams[0].facts.step_bound:
        return inconclusive("a step count ends this job, so no epoch has a fixed rest: run whole epochs for elastic")
    notes: list[str] = []
    for ranks, workers in layouts:
        for name in POINTS[:2]:
            result = _resume_on(trial, reference, name, ranks, workers)
            if not result.ok:
                return result
            notes += filter(None, [result.headline])
    return passed("; ".join(dict.fromkeys(notes)))


def _resume_on(trial: Trial, reference: Reference, point: str, ranks: int, workers: int) -> Result:
    plan = resuming.point_plan(trial, reference, point)
    if isinstance(plan, Result):
        return plan
    assert plan.origin is not None and plan.most_batches is not None
    options, cut = trial.options, cuts.cut_of(reference.history.streams[0], plan.origin.offer)
    when = f"after resuming {cut} on {count(ranks, 'rank')} with {count(workers, 'worker')}"
    changed = replace(
        plan, ranks=ranks, workers=workers, saves=frozenset(), most_batches=plan.most_batches * plan.ranks
    )
    history = trial.runner.run(changed)
    if fault := history.fault:
        result = sanity.of_fault(fault, history, when)
        if (
            fault.kind == "crash"
            and " raised " in fault.headline
            and not len(history.streams[fault.rank])
            and not trial.runner.run(plan).fault
        ):
            headline = f"{when}, the job refuses the new layout, so no sample is lost unnoticed: {fault.headline}"
            result = replace(result, symptom="refused", headline=headline)
    else:
        groups = options.groups(plan.ranks)
        positions = [plan.origin.positions[group[0]] for group in groups]
        layouts = elastic.Layouts(
            leaders(reference.history, groups), positions, leaders(history, options.groups(ranks))
        )
        result = elastic.judge(layouts, options.allow, options.resume_order, when)
    return replace(result, cut=cut)
