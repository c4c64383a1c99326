"""Runs that go side by side can disturb each other. That excuses a failure only once it is shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..checks.base import Check
from ..model.results import Result
from ..planning.trial import Trial
from .judging import explained, judge, judge_side_by_side
from .runs import CellRuns
from .thresholds import ROUNDS_ALONE, TRIES_SIDE_BY_SIDE

_IN_EACH_OTHERS_WAY = (
    "runs failed side by side and passed one at a time, so they share something, such as a file or a port; "
    "give each run its own, under job.dir"
)


def confirmed(checks: Sequence[Check], trial: Trial, runs: CellRuns) -> tuple[dict[str, Result], CellRuns]:
    """The results, and the runs that went alone."""
    seen = judge_side_by_side(checks, trial, runs)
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
