"""Adds causes to failures, by the experiments of `experiments.py`. It never changes a verdict, and has a budget."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ..checks.base import Check
from ..checks.batches.describe import field_to_show, side_by_side
from ..checks.runs.trial import Needs, Trial
from ..records.history import Batch
from ..records.plan import Plan, Probe
from ..records.report import alike
from ..records.results import Cause, Result
from .experiments import Failure, forgotten_variable, likeliest_first, smaller_layouts
from .runs import CellRuns, OutOfBudget
from .schedule import answer
from .status import Status
from .thresholds import DIAGNOSIS_RUNS, DIAGNOSIS_SECONDS

T = TypeVar("T")

_USUAL_RUNS = 20  # of a search for causes, for the progress bar
_VALUES_AROUND = 2  # so many are shown on either side of the first value that differs
_WITHOUT_EXPERIMENTS = (None, "hang", "unsaveable", "flaky", "not-resumed")  # symptoms that no experiment explains


def diagnose(
    checks: Sequence[Check],
    trial: Trial,
    runs: CellRuns,
    results: dict[str, Result],
    budget: int,
    seconds_per_run: float,
    status: Status,
) -> dict[str, Result]:
    """`budget` counts runs. Of several checks that fail in the same way, only the first is diagnosed."""
    seconds = round(max(DIAGNOSIS_SECONDS, DIAGNOSIS_RUNS * seconds_per_run))
    status.begin("looking for the cause", min(budget, _USUAL_RUNS))
    runs = runs.within(budget, seconds)
    trial = replace(trial, runs=runs)
    results = dict(results)
    now = int(time.time())
    firsts = {names[0] for names in alike(results)}
    for check in checks:
        if check.name not in firsts or results[check.name].ok:
            continue
        failure = results[check.name]
        rerun = check.for_experiments(failure)
        if rerun is None or failure.symptom in _WITHOUT_EXPERIMENTS:
            continue
        focused = replace(trial, needs=trial.needs | rerun.needs | Needs(only=trial.copies_behind(failure)))
        causes: list[Cause] = []
        details: list[str] = []
        try:
            failure = answer(partial(_with_the_differing_values, runs, failure), runs)
            for experiment in likeliest_first(failure):
                found = _collected(runs, experiment, Failure(focused, rerun, failure, now, tuple(causes)))
                causes += found
                if found and experiment is forgotten_variable:
                    break  # that is the whole cause. A later experiment could pass only by moving the data.
            else:
                details += _collected(runs, smaller_layouts, Failure(focused, rerun, failure, now))
        except OutOfBudget:
            if not causes:
                details.append(f"the search for a cause stopped at its budget of {budget} runs or {seconds} s")
        fixes = tuple(dict.fromkeys(cause.fix for cause in causes if cause.fix))
        texts = tuple(cause.text for cause in causes)
        results[check.name] = replace(failure.with_details(*details), causes=texts, advice=fixes or failure.advice)
    return results


def _collected(runs: CellRuns, find: Callable[[Failure], Iterator[T]], failure: Failure) -> list[T]:
    """Returns all that `find` yields, and has the runs executed that it asks for."""
    return answer(lambda: list(find(failure)), runs)


class _CapturedBatch(NamedTuple):
    description: Batch
    numbers: dict[str, Any]  # by field: all its values, as a flat numpy array


def _with_the_differing_values(runs: CellRuns, failure: Result) -> Result:
    """Shows the values around the first difference. A history has only the first few, so both runs are repeated."""
    is_hidden = failure.symptom == "values" or failure.hides_the_difference
    if not is_hidden or not failure.traces:
        return failure
    resumed, rank = failure.plan, failure.rank
    if resumed is None or rank is None or failure.epoch is None or failure.step is None:
        return failure
    position = runs.history_of(resumed.first).streams[rank].epochs[failure.epoch].start + failure.step
    start = next(trace.cut or 0 for trace in failure.traces if trace.rank == rank)
    expected = _capture(runs, resumed.first, rank, position)
    got = _capture(runs, resumed, rank, position - start)
    if expected is None or got is None:
        return failure
    with suppress(KeyError, ValueError, IndexError):  # no numbers, another shape, or only another type
        name = field_to_show(expected.description, got.description)
        where = failure.first_difference[0].removesuffix(":")
        values = _around_the_first_difference(name, expected.numbers[name], got.numbers[name])
        return replace(failure, first_difference=(where, *values))
    return failure


def _around_the_first_difference(field: str, old: Any, new: Any) -> tuple[str, ...]:
    new = new.reshape(old.shape)
    are_both_nan = (old != old) & (new != new)
    index = int(((old != new) & ~are_both_nan).nonzero()[0][0])
    gaps = abs(old.astype(float) - new)
    largest = f", and by up to {gaps[gaps == gaps].max():.3g}" if (gaps > 0).any() else ""
    start = max(0, index - _VALUES_AROUND)
    stop = index + _VALUES_AROUND + 1

    def shown(values: Any) -> str:
        words = [*["..."] * (start > 0), *map(str, values[start:stop]), *["..."] * (stop < len(values))]
        return f"[{', '.join(words)}]"

    where = f"`{field}` first differs at index {index:,} of its {len(old):,} values{largest}:"
    return where, *side_by_side(shown(old), shown(new))


def _capture(runs: CellRuns, plan: Plan, rank: int, position: int) -> _CapturedBatch | None:
    """Repeats a run to write out one batch. None if the repeat had another batch there."""
    repeat = replace(plan, probe=Probe(capture=(rank, position)))
    original = runs.history_of(plan).streams[rank]
    repeated = runs.history_of(repeat).streams[rank]
    if original.digests[position : position + 1] != repeated.digests[position : position + 1]:
        return None
    numbers = pickle.loads(runs.finished[repeat].folder.captured.read_bytes())
    return _CapturedBatch(original.batches[position], numbers)
