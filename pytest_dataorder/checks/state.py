"""After a restart, the weights, the schedule, the optimizer and the gradients must go on as in the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..compare import state
from ..compare.judge import state_after
from ..planning.points import POINTS
from ..planning.restart import Restart
from ..planning.runs import Blocked
from ..planning.sources import source_of
from ..planning.sources.base import restarts_of
from ..planning.trial import Needs, Trial
from ..records.plan import Plan
from ..records.results import Result, passed, skipped, total_evidence, typical
from ..records.warnings import StateComparedOnlyAsLoaded, StateLost
from .base import Check


class State(Check):
    name = "state"
    needs_whole_restarts = True
    compares = "tensors"
    needs = Needs(offers=True, points=frozenset(POINTS))

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        if state.trains(trial.reference.history):
            yield [restart.plan for restart in restarts_of(source_of(trial).usual())]

    def judge(self, trial: Trial) -> Result:
        if not state.trains(trial.reference.history):
            return skipped("the job steps no torch optimizer")
        restarts = [restart for restart in restarts_of(source_of(trial).usual()) if restart.verdict.state]
        if not all(map(_tells_all, restarts)):
            restarts = _with_steady_draws(trial, restarts)
        elif not any(map(_symptom, restarts)):
            restarts += source_of(trial).saving_later(restarts)
        results = [result for restart in restarts if (result := restart.verdict.state)]
        failures = [result for result in results if not result.ok]
        # Other gradients may be just other draws, so they must not hide what was not loaded.
        lost = [result for result in failures if result.symptom != "gradients"] or list(_by_forecasts(restarts))
        evidence = total_evidence(results)
        if lost or failures:
            return replace(typical(lost or failures), evidence=evidence)
        warnings = [warning for result in results for warning in result.warnings][:1]
        if not any(result.is_whole for result in results):
            source_of(trial).sound()  # which says why, if the data is wrong
            warnings.append(StateComparedOnlyAsLoaded())
        return passed(evidence=evidence).with_warnings(*warnings)

    def remark(self, trial: Trial, result: Result) -> StateLost | None:
        plan, runs = result.plan, trial.runs
        found = plan and state_after(result, runs.run(plan.first), runs.run(plan), trial.options.allow)
        if found and not found.ok:
            return StateLost(found.headline)
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _symptom(restart: Restart) -> str | None:
    return restart.verdict.state.symptom if restart.verdict.state else None


def _tells_all(restart: Restart) -> bool:
    result = restart.verdict.state
    return restart.verdict.has_the_same_data and result is not None and (result.is_whole or not result.ok)


def _with_steady_draws(trial: Trial, restarts: list[Restart]) -> list[Restart]:
    """Adds a few of the same restarts, with the draws out of the picture."""
    # A module that differs may be a scratch copy, which only a restart on the same data shows.
    doubted = [each for each in restarts if _symptom(each) == "weights" and not each.verdict.has_the_same_data]
    offers = [restart.checkpoint.offer for restart in doubted or restarts]
    source = source_of(trial.with_fixed_rng(only={offers[0], offers[len(offers) // 2], offers[-1]}))
    with suppress(Blocked):
        if steady := [each for each in restarts_of(source.usual()) if each.verdict.has_the_same_data]:
            return [*(each for each in restarts if each not in doubted), *steady, *source.saving_later(steady)]
    return restarts


def _by_forecasts(restarts: Sequence[Restart]) -> Iterator[Result]:
    """A scheduler that differs is stepped far ahead, in a repeat of both runs."""
    suspects = []
    for verdict in (restart.verdict for restart in restarts):
        step = state.step_with_another_scheduler(verdict.checkpoint.life.expected, verdict.starts, verdict.restarted)
        suspects += [(verdict, step)] if step is not None else []
    for verdict, step in suspects[:1] + suspects[1:][-1:]:
        reference, restarted = (
            restarts[0].trial.runs.run(replace(plan, probe=replace(plan.probe, forecast=at)))
            for plan, at in ((verdict.plan.first, step), (verdict.plan, 0))
        )
        if result := state.compare_forecasts(reference, verdict.starts, restarted, f"after resuming {verdict.cut}"):
            yield replace(result, cut=verdict.cut)
