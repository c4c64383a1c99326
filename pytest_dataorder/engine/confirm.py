"""Runs that go side by side can disturb each other. That excuses a failure only once it is shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..checks.base import Check
from ..model.plan import Plan
from ..model.results import Result
from ..planning.trial import Trial
from .judging import explained, judge, judge_side_by_side
from .runs import CellRuns
from .thresholds import ROUNDS_ALONE, TRIES_SIDE_BY_SIDE

_IN_EACH_OTHERS_WAY = (
    "runs failed side by side and passed one at a time, so they share something, such as a file or a port; "
    "give each run its own, under job.dir"
)
_ONLY_MOVED = (
    "restarts failed side by side, each in a folder of its own, and passed one at a time ({}); "
    "--dataorder-serial spares the first try"
)


def confirmed(checks: Sequence[Check], trial: Trial, runs: CellRuns) -> tuple[dict[str, Result], CellRuns]:
    """The results, and the runs that went alone."""
    seen = _in_their_own_place(checks, trial, runs, judge_side_by_side(checks, trial, runs))
    alone = runs.alone()
    calm, results = replace(trial, runs=alone), {}
    for check in checks:
        result = seen[check.name]
        if not result.ok and result.plan not in alone.finished:
            result = judge(check, calm)
        results[check.name] = explained(check, calm, result)
    # A check that is skipped because another failed has to follow that other's second result.
    if any(results[name].ok and not seen[name].ok for name in seen):
        results |= {check.name: judge(check, calm) for check in checks if seen[check.name].status == "skipped"}
    vanished = [name for name in seen if seen[name].status == "failed" and results[name].ok]
    if not vanished:
        return results, alone
    sound = [check for check in checks if results[check.name].ok]
    # A wrong batch takes more proof than a crash, since shared files and ports mostly end in errors.
    needed = 1 if all(seen[name].fault for name in vanished) else 2
    if _fails_again(sound, trial, runs, needed) and _always_passes_alone(sound, trial, runs):
        return results | {name: results[name].with_notes(_IN_EACH_OTHERS_WAY) for name in vanished}, alone
    return results | {name: _flaky(seen[name]) for name in vanished}, alone


def _in_their_own_place(
    checks: Sequence[Check], trial: Trial, runs: CellRuns, seen: dict[str, Result]
) -> dict[str, Result]:
    """A script's restart has to fail under the path that it saved to. If the one that is told of does, all stand."""
    failures = {check: result for check in checks if not (result := seen[check.name]).ok}
    if not failures or not any(run.is_moved for run in runs.finished.values()):
        return seen
    if all(result.plan and result.plan.origin for result in failures.values()):
        runs.take_back(plan for result in failures.values() for plan in _with_earlier_runs(result.plan))
        again = {check.name: judge(check, trial) for check in checks}
        if all(_gist(again[name]) == _gist(seen[name]) for name in seen):
            return again
    runs.take_back(list(runs.finished))
    again = {check.name: judge(check, trial) for check in checks}
    vanished = {check.name: _ONLY_MOVED.format(result.headline) for check, result in failures.items()}
    return again | {name: again[name].with_notes(note) for name, note in vanished.items() if again[name].ok}


def _with_earlier_runs(plan: Plan | None) -> list[Plan]:
    return [plan, *_with_earlier_runs(plan.origin.run if plan.origin else None)] if plan else []


def _gist(result: Result) -> object:
    return result.status, result.symptom, result.plan


def _fails_again(checks: Sequence[Check], trial: Trial, runs: CellRuns, needed: int) -> bool:
    for _ in range(TRIES_SIDE_BY_SIDE):
        again = runs.afresh()
        results = judge_side_by_side(checks, replace(trial, runs=again), again)
        if any(result.status == "failed" for result in results.values()):
            needed -= 1
        if not needed:
            return True
    return False


def _always_passes_alone(checks: Sequence[Check], trial: Trial, runs: CellRuns) -> bool:
    rounds = (replace(trial, runs=runs.alone()) for _ in range(ROUNDS_ALONE))
    return all(judge(check, calm).ok for calm in rounds for check in checks)


def _flaky(result: Result) -> Result:
    why = f"this was `{result.symptom}`, and passed when run again: look for a race, or state that outlives a run"
    return replace(result, symptom="flaky").with_details(why)
