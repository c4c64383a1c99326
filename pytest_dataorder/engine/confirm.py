"""Runs a failure again, since runs that go side by side can disturb each other.

There is one rule for a failure that does not come again: it is `flaky`, unless we show that we caused it. That is shown
if it comes back when the runs go side by side once more, and never when they go one at a time.

A script's restarts can go side by side only in other folders than the one that they saved to (`homes.py`). We call
those restarts *moved*, and the same rule holds for them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..checks.base import Check
from ..checks.runs.trial import Trial
from ..records.plan import Plan
from ..records.results import Result
from ..records.warnings import CheckWarning, FailedInAnotherFolder, FailedSideBySide
from .judge import explained, judge_all
from .runs import CellRuns
from .schedule import answer
from .thresholds import ROUNDS_ALONE, TRIES_SIDE_BY_SIDE


def confirmed(
    checks: Sequence[Check], trial: Trial, runs: CellRuns, seen: dict[str, Result]
) -> tuple[dict[str, Result], CellRuns]:
    """Returns the results that stand, out of those `seen`, and the runs that no other run can have disturbed."""
    first_seen = _with_every_crash(checks, trial, runs, seen)
    in_place = _in_their_own_place(checks, trial, runs, seen)
    alone = runs.alone()
    results = _one_at_a_time(checks, replace(trial, runs=alone), alone, in_place)

    vanished = {name: first for name, first in first_seen.items() if first.status == "failed" and results[name].ok}
    if not vanished:
        return results, alone
    passing = [check for check in checks if results[check.name].ok]
    is_our_doing = _we_caused(list(vanished.values()), passing, trial, runs)
    for name, failure in vanished.items():
        if is_our_doing:
            results[name] = results[name].with_warnings(_about_our_doing(failure, was_moved=in_place[name].ok))
        else:
            results[name] = _flaky(failure)
    return results, alone


def _with_every_crash(
    checks: Sequence[Check], trial: Trial, runs: CellRuns, seen: dict[str, Result]
) -> dict[str, Result]:
    """The results as they would be if no moved restart that crashed had been run again in place."""
    with_crashes = runs.with_crashes_that_did_not_recur()
    if with_crashes is None:
        return seen
    return seen | judge_all([check for check in checks if seen[check.name].ok], trial, with_crashes)


def _in_their_own_place(
    checks: Sequence[Check], trial: Trial, runs: CellRuns, seen: dict[str, Result]
) -> dict[str, Result]:
    """Runs failing restarts again in the folder that they saved to.

    A result reports one failing restart. If that fails in place too, the other moved restarts are believed.
    """
    failures = [result for result in seen.values() if not result.ok]
    if not failures or not any(run.is_moved for run in runs.finished.values()):
        return seen
    if all(failure.plan and failure.plan.origin for failure in failures):
        runs.take_back(plan for failure in failures for plan in _with_earlier_runs(failure.plan))
        again = judge_all(checks, trial, runs)
        if all(_gist(again[name]) == _gist(seen[name]) for name in seen):
            return again
    runs.take_back(list(runs.finished))
    return judge_all(checks, trial, runs)


def _one_at_a_time(
    checks: Sequence[Check], trial: Trial, alone: CellRuns, seen: dict[str, Result]
) -> dict[str, Result]:
    """Judges again what failed in runs that went side by side."""
    results = {}
    for check in checks:
        result = seen[check.name]
        if not result.ok and result.plan not in alone.finished:
            result = judge_all([check], trial, alone)[check.name]
        results[check.name] = answer(partial(explained, check, trial, result), alone)
    # A check that is skipped because another failed has to follow that other's second result.
    if any(results[name].ok and not seen[name].ok for name in seen):
        results |= judge_all([check for check in checks if seen[check.name].status == "skipped"], trial, alone)
    return results


def _we_caused(failures: Sequence[Result], checks: Sequence[Check], trial: Trial, runs: CellRuns) -> bool:
    # A wrong batch takes more proof than a crash, since shared files and ports mostly end in errors.
    times = 1 if all(failure.fault for failure in failures) else 2
    return _fails_side_by_side(times, checks, trial, runs) and _always_passes_alone(failures, checks, trial, runs)


def _fails_side_by_side(times: int, checks: Sequence[Check], trial: Trial, runs: CellRuns) -> bool:
    for _ in range(TRIES_SIDE_BY_SIDE):
        again = runs.afresh(forgetting=runs.ever_moved)
        first_seen = _with_every_crash(checks, trial, again, judge_all(checks, trial, again))
        if any(result.status == "failed" for result in first_seen.values()):
            times -= 1
        if not times:
            return True
    return False


def _always_passes_alone(failures: Sequence[Result], checks: Sequence[Check], trial: Trial, runs: CellRuns) -> bool:
    suspects = {plan for failure in failures for plan in _with_earlier_runs(failure.plan)} & runs.ever_moved
    for _ in range(ROUNDS_ALONE):
        results = judge_all(checks, trial, runs.alone(forgetting=suspects))
        if not all(result.ok for result in results.values()):
            return False
    return True


def _about_our_doing(failure: Result, *, was_moved: bool) -> CheckWarning:
    return FailedInAnotherFolder(failure.headline) if was_moved else FailedSideBySide()


def _flaky(failure: Result) -> Result:
    if failure.symptom == "flaky":
        return failure
    why = f"the check failed as `{failure.symptom}`, and passed when we ran it again"
    return replace(failure, symptom="flaky", advice=()).with_details(why)


def _with_earlier_runs(plan: Plan | None) -> list[Plan]:
    if plan is None:
        return []
    return [plan, *_with_earlier_runs(plan.origin.run if plan.origin else None)]


def _gist(result: Result) -> object:
    return result.status, result.symptom, result.plan
