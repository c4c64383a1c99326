"""Adds causes to failures, within a budget."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..checks.base import Check
from ..compare.describe import differing_fields
from ..planning.trial import Needs, Trial
from ..records.plan import Plan, Probe
from ..records.report import alike
from ..records.results import Result
from .experiments import Failure, likeliest_first
from .runs import CellRuns, OutOfBudget
from .thresholds import DIAGNOSIS_RUNS, DIAGNOSIS_SECONDS


def diagnose(
    checks: Sequence[Check],
    trial: Trial,
    runs: CellRuns,
    results: dict[str, Result],
    budget: int,
    seconds_per_run: float,
) -> dict[str, Result]:
    """Of each group of checks that fail the same way, the first is diagnosed."""
    seconds = round(max(DIAGNOSIS_SECONDS, DIAGNOSIS_RUNS * seconds_per_run))
    runs = runs.within(budget, seconds)
    trial, results = replace(trial, runs=runs), dict(results)
    firsts = {name for name, *_ in alike(results)}
    for check in [check for check in checks if check.name in firsts]:
        result = results[check.name]
        rerun = check.for_experiments(result)
        if rerun is None or result.symptom in (None, "hang", "unsaveable", "flaky", "not-resumed"):
            continue
        focused = replace(trial, needs=trial.needs | rerun.needs | Needs(only=trial.copies_behind(result)))
        causes, details = list[str](), list[str]()
        try:
            details += _where_fields_differ(runs, result)
            for experiment in likeliest_first(result):
                causes += experiment(Failure(focused, rerun, result, tuple(causes)))
        except OutOfBudget:
            details.append(f"(the search for causes stopped at its budget of {budget} runs or {seconds} s)")
        results[check.name] = replace(result.with_details(*details), causes=tuple(causes))
    return results


def _where_fields_differ(runs: CellRuns, result: Result) -> Iterator[str]:
    """Histories hold no whole batches, so both runs are repeated to write out the first that differs."""
    resumed, rank = result.plan, result.rank
    is_hidden = result.symptom == "values" or result.hides_the_difference
    if (
        not (is_hidden and result.traces)
        or resumed is None
        or rank is None
        or result.epoch is None
        or result.step is None
    ):
        return
    position = runs.run(resumed.first).streams[rank].epochs[result.epoch].start + result.step
    start = next(trace.cut or 0 for trace in result.traces if trace.rank == rank)
    expected = _captured(runs, resumed.first, rank, position)
    got = _captured(runs, resumed, rank, position - start)
    for name in differing_fields(expected[0], got[0])[:2] if expected and got else ():
        with suppress(KeyError, ValueError, IndexError):  # no numbers, another shape, or only another type
            old, new = expected[1][name], got[1][name].reshape(expected[1][name].shape)
            at = ((old != new) & ((old == old) | (new == new))).nonzero()[0][0]
            gaps = abs(old.astype(float) - new)
            gap = f", largest gap {gaps[gaps == gaps].max():.3g}" if (gaps > 0).any() else ""
            yield f"field `{name}` differs{gap}; first in value {at:,}: expected {old[at]!s}, got {new[at]!s}"


def _captured(runs: CellRuns, plan: Plan, rank: int, position: int) -> Any:
    """A batch and its numbers, provided that the repeated run had the very same batch."""
    again = replace(plan, probe=Probe(capture=(rank, position)))
    original, repeated = (runs.run(each).streams[rank] for each in (plan, again))
    if original.digests[position : position + 1] != repeated.digests[position : position + 1]:
        return None
    return original.batches[position], pickle.loads(runs.finished[again].folder.captured.read_bytes())
