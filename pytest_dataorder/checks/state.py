"""The `state` check: weights, schedule, optimizer and gradients must continue correctly after a restart.

It reuses the restarts of the default checks, and adds a few where those leave a doubt. `compare/state.py` compares each
with the uninterrupted run. If this check is not selected, a mismatch is only a warning.
"""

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
from ..records.warnings import CheckWarning, StateComparedOnlyAsLoaded, StateLost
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
        if not all(map(_is_conclusive, restarts)):
            restarts = _add_fixed_rng_restarts(trial, restarts)
        elif not any(map(_symptom, restarts)):
            restarts += source_of(trial).saving_later(restarts)
        results = [result for restart in restarts if (result := restart.verdict.state)]
        failures = [result for result in results if not result.ok]
        # Gradients may differ only because the random numbers do, so they must not hide state that was not loaded.
        lost = [result for result in failures if result.symptom != "gradients"]
        if not lost:
            lost = list(_schedule_failures(restarts))
        evidence = total_evidence(results)
        if lost or failures:
            return replace(typical(lost or failures), evidence=evidence)
        warnings: list[CheckWarning] = []
        for result in results:
            warnings.extend(result.warnings)
        warnings = warnings[:1]
        if not any(result.is_whole for result in results):
            source_of(trial).correct_restarts()  # raises Blocked with the reason, if no restart has the right data
            warnings.append(StateComparedOnlyAsLoaded())
        return passed(evidence=evidence).with_warnings(*warnings)

    def warning_if_not_selected(self, trial: Trial, result: Result) -> StateLost | None:
        plan, runs = result.plan, trial.runs
        state_result = plan and state_after(result, runs.run(plan.first), runs.run(plan), trial.options.allow)
        if state_result and not state_result.ok:
            return StateLost(state_result.headline)
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _symptom(restart: Restart) -> str | None:
    return restart.verdict.state.symptom if restart.verdict.state else None


def _is_conclusive(restart: Restart) -> bool:
    """Whether a restart saw the same data, and its state either differs or was compared in full."""
    result = restart.verdict.state
    return restart.verdict.has_the_same_data and result is not None and (result.is_whole or not result.ok)


def _add_fixed_rng_restarts(trial: Trial, restarts: list[Restart]) -> list[Restart]:
    """Repeats a few of the restarts with a fixed RNG, so that they see the same data, and adds them to the list."""
    # A module whose weights differ may be a scratch copy, which only a restart on the same data shows.
    doubted = [
        restart for restart in restarts if _symptom(restart) == "weights" and not restart.verdict.has_the_same_data
    ]
    offers = [restart.checkpoint.offer for restart in doubted or restarts]
    source = source_of(trial.with_fixed_rng(only={offers[0], offers[len(offers) // 2], offers[-1]}))
    with suppress(Blocked):
        repeated = [restart for restart in restarts_of(source.usual()) if restart.verdict.has_the_same_data]
        if repeated:
            trusted = [restart for restart in restarts if restart not in doubted]
            return [*trusted, *repeated, *source.saving_later(repeated)]
    return restarts


def _schedule_failures(restarts: Sequence[Restart]) -> Iterator[Result]:
    """Yields a failure where a restart's scheduler would give other learning rates later on.

    If a scheduler's state differs, both runs are repeated, and step their scheduler far ahead.
    """
    suspects = []
    for restart in restarts:
        verdict = restart.verdict
        step = state.step_with_another_scheduler(
            verdict.checkpoint.run_chain.expected, verdict.starts, verdict.restarted
        )
        if step is not None:
            suspects.append((verdict, step))
    if len(suspects) > 2:
        suspects = [suspects[0], suspects[-1]]
    for verdict, step in suspects:
        runs = restarts[0].trial.runs
        reference = runs.run(_with_forecast(verdict.plan.first, step))
        restarted = runs.run(_with_forecast(verdict.plan, 0))
        if result := state.compare_forecasts(reference, verdict.starts, restarted, f"after resuming {verdict.cut}"):
            yield replace(result, cut=verdict.cut)


def _with_forecast(plan: Plan, step: int) -> Plan:
    """Returns the same plan, with its schedulers stepped far ahead before this optimizer step."""
    return replace(plan, probe=replace(plan.probe, forecast=step))
