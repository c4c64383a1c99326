"""Adds causes to failures, by the experiments of `experiments.py`. It never changes a verdict, and has a budget."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ..checks.base import Check
from ..checks.batches.describe import differing_fields
from ..checks.runs.trial import Needs, Trial
from ..records.history import Batch
from ..records.plan import Plan, Probe
from ..records.report import alike
from ..records.results import Result
from .experiments import Failure, forgotten_variable, likeliest_first, smaller_layouts
from .runs import CellRuns, OutOfBudget
from .schedule import answer
from .thresholds import DIAGNOSIS_RUNS, DIAGNOSIS_SECONDS

_WITHOUT_EXPERIMENTS = (None, "hang", "unsaveable", "flaky", "not-resumed")  # symptoms that no experiment explains


def diagnose(
    checks: Sequence[Check],
    trial: Trial,
    runs: CellRuns,
    results: dict[str, Result],
    budget: int,
    seconds_per_run: float,
) -> dict[str, Result]:
    """`budget` counts runs. Of several checks that fail in the same way, only the first is diagnosed."""
    seconds = round(max(DIAGNOSIS_SECONDS, DIAGNOSIS_RUNS * seconds_per_run))
    runs = runs.within(budget, seconds)
    trial = replace(trial, runs=runs)
    results = dict(results)
    now = int(time.time())
    firsts = {names[0] for names in alike(results)}
    for check in checks:
        if check.name not in firsts:
            continue
        failure = results[check.name]
        rerun = check.for_experiments(failure)
        if rerun is None or failure.symptom in _WITHOUT_EXPERIMENTS:
            continue
        focused = replace(trial, needs=trial.needs | rerun.needs | Needs(only=trial.copies_behind(failure)))
        causes: list[str] = []
        details: list[str] = []
        try:
            details += _collected(runs, _where_fields_differ, runs, failure)
            for experiment in likeliest_first(failure):
                found = _collected(runs, experiment, Failure(focused, rerun, failure, now, tuple(causes)))
                causes += found
                if found and experiment is forgotten_variable:
                    break  # that is the whole cause. A later experiment could pass only by moving the data.
            else:
                details += _collected(runs, smaller_layouts, Failure(focused, rerun, failure, now))
        except OutOfBudget:
            details.append(f"(the search for causes stopped at its budget of {budget} runs or {seconds} s)")
        results[check.name] = replace(failure.with_details(*details), causes=tuple(causes))
    return results


def _collected(runs: CellRuns, find: Callable[..., Iterator[str]], *arguments: object) -> list[str]:
    """Returns all that `find` yields, and has the runs executed that it asks for."""
    return answer(lambda: list(find(*arguments)), runs)


class _CapturedBatch(NamedTuple):
    description: Batch
    numbers: dict[str, Any]  # by field: all its values, as a flat numpy array


def _where_fields_differ(runs: CellRuns, failure: Result) -> Iterator[str]:
    """Shows the first differing value. A history has only a batch's first values, so both runs are repeated for it."""
    is_hidden = failure.symptom == "values" or failure.hides_the_difference
    if not is_hidden or not failure.traces:
        return
    resumed, rank = failure.plan, failure.rank
    if resumed is None or rank is None or failure.epoch is None or failure.step is None:
        return
    position = runs.history_of(resumed.first).streams[rank].epochs[failure.epoch].start + failure.step
    start = next(trace.cut or 0 for trace in failure.traces if trace.rank == rank)
    expected = _capture(runs, resumed.first, rank, position)
    got = _capture(runs, resumed, rank, position - start)
    if expected is None or got is None:
        return
    for name in differing_fields(expected.description, got.description)[:2]:
        with suppress(KeyError, ValueError, IndexError):  # no numbers, another shape, or only another type
            yield _describe_first_difference(name, expected.numbers[name], got.numbers[name])


def _describe_first_difference(field: str, old: Any, new: Any) -> str:
    new = new.reshape(old.shape)
    are_both_nan = (old != old) & (new != new)
    index = ((old != new) & ~are_both_nan).nonzero()[0][0]
    gaps = abs(old.astype(float) - new)
    largest = f", largest gap {gaps[gaps == gaps].max():.3g}" if (gaps > 0).any() else ""
    return f"field `{field}` differs{largest}; first in value {index:,}: expected {old[index]!s}, got {new[index]!s}"


def _capture(runs: CellRuns, plan: Plan, rank: int, position: int) -> _CapturedBatch | None:
    """Repeats a run to write out one batch. None if the repeat had another batch there."""
    repeat = replace(plan, probe=Probe(capture=(rank, position)))
    original = runs.history_of(plan).streams[rank]
    repeated = runs.history_of(repeat).streams[rank]
    if original.digests[position : position + 1] != repeated.digests[position : position + 1]:
        return None
    numbers = pickle.loads(runs.finished[repeat].folder.captured.read_bytes())
    return _CapturedBatch(original.batches[position], numbers)
