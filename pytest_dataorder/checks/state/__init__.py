"""The `state` check: weights, schedule, optimizer and gradients must continue correctly after a restart.

It reuses the restarts of the default checks, and adds a few where those leave a doubt. `steps.py` compares each
with the uninterrupted run. If this check is not selected, a mismatch is only a warning.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from ...records.history import History
from ...records.options import Allow
from ...records.plan import Plan
from ...records.results import Result, passed, skipped, total_evidence, typical
from ...records.warnings import CheckWarning, StateComparedOnlyAsLoaded, StateLost
from ..base import Check
from ..batches.resume import differing_ranks
from ..runs import source_of
from ..runs.cuts import POINTS
from ..runs.requests import Blocked
from ..runs.restart import Restart
from ..runs.source import Source, restarts_of
from ..runs.trial import Needs, Trial
from ..runs.verdict import Verdict
from . import steps


class State(Check):
    name = "state"
    needs_whole_restarts = True
    compares = "tensors"
    needs = Needs(offers=True, points=frozenset(POINTS))

    def judge(self, trial: Trial) -> Result:
        if not steps.trains(trial.reference.history):
            return skipped("the job steps no torch optimizer")
        restarts = [restart for restart in restarts_of(source_of(trial).usual()) if _state_of(restart)]
        if not all(map(_is_conclusive, restarts)):
            restarts = _add_fixed_rng_restarts(trial, restarts)
        elif not any(map(_symptom, restarts)):
            restarts += source_of(trial).saving_later(restarts)
        results = [result for restart in restarts if (result := _state_of(restart))]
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
        state_result = plan and state_after(
            result, runs.history_of(plan.first), runs.history_of(plan), trial.options.allow
        )
        if state_result and not state_result.ok:
            return StateLost(state_result.headline)
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def with_state(source: Source, restart: Restart) -> Result:
    """Returns the result of a restart after a kill or a signal, including training state that this has lost.

    State that an ordinary restart loses too is left out. A loss is a warning unless the `state` check is selected.
    """
    data = restart.result
    lost = _state_of(restart) if data.ok and restart.verdict.starts[0] else None
    if lost is None or lost.ok or lost.symptom == "saved":
        return data
    with suppress(Blocked):
        if lost.symptom in [_symptom(ordinary) for ordinary in restarts_of(source.usual())]:
            return data
    lost = _compared(restart.verdict, restart.verdict.when) or lost
    return lost if "state" in source.trial.options.wanted else data.with_warnings(StateLost(lost.headline))


_RESULTS: WeakKeyDictionary[Verdict, Result | None] = WeakKeyDictionary()


def _state_of(restart: Restart) -> Result | None:
    if restart.verdict not in _RESULTS:
        _RESULTS[restart.verdict] = _compared(restart.verdict, None)
    return _RESULTS[restart.verdict]


def _compared(verdict: Verdict, when: str | None = None) -> Result | None:
    if not (verdict.resume_position.places and verdict.resume_position.is_sure):
        return None
    return state_after(verdict.data, verdict.checkpoint.run_chain.expected, verdict.restarted, verdict.allow, when)


def state_after(
    data: Result, reference: History, restarted: History, allow: Allow, when: str | None = None
) -> Result | None:
    """Compares a restart's training state with the reference's. `data` is the result for the restart's batches.

    Returns None unless this is a first restart that finished, and both runs trained a model.
    """
    if data.plan is None or data.plan.resumes != 1 or restarted.fault:
        return None
    if not (steps.trains(reference) and steps.trains(restarted)):
        return None
    result = steps.compare(
        reference,
        data.starts,
        restarted,
        when or f"after resuming {data.cut}",
        has_the_same_data=not differing_ranks(reference, data.starts, restarted),
        grants_draws=allow.values,
        ignore=data.plan.ignore,
    )
    return replace(result, cut=data.cut, plan=data.plan, evidence=steps.evidence(reference, data.starts, restarted))


def _symptom(restart: Restart) -> str | None:
    result = _state_of(restart)
    return result.symptom if result else None


def _is_conclusive(restart: Restart) -> bool:
    """Whether a restart saw the same data, and its state either differs or was compared in full."""
    result = _state_of(restart)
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
        step = steps.step_with_another_scheduler(
            verdict.checkpoint.run_chain.expected, verdict.starts, verdict.restarted
        )
        if step is not None:
            suspects.append((verdict, step))
    if len(suspects) > 2:
        suspects = [suspects[0], suspects[-1]]
    for verdict, step in suspects:
        runs = restarts[0].trial.runs
        reference = runs.history_of(_with_forecast(verdict.plan.first, step))
        restarted = runs.history_of(_with_forecast(verdict.plan, 0))
        if result := steps.compare_forecasts(reference, verdict.starts, restarted, f"after resuming {verdict.cut}"):
            yield replace(result, cut=verdict.cut)


def _with_forecast(plan: Plan, step: int) -> Plan:
    """Returns the same plan, with its schedulers stepped far ahead before this optimizer step."""
    return replace(plan, probe=replace(plan.probe, forecast=step))
