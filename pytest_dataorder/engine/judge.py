"""Has each check judge a trial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, zip_longest
from operator import or_

from ..checks.base import Check
from ..model.plan import Plan
from ..model.results import Result
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from .runs import CellRuns


def needs_of(checks: Sequence[Check]) -> Needs:
    return reduce(or_, (check.needs for check in checks), Needs())


def judge(check: Check, trial: Trial) -> Result:
    try:
        _ = trial.reference  # without one, no check means anything
        return check.judge(trial)
    except Blocked as blocked:
        return blocked.result


def judge_all(checks: Sequence[Check], trial: Trial, runs: CellRuns) -> tuple[dict[str, Result], CellRuns]:
    """The results, and the runs that went alone, on which every failure rests."""
    for wave in zip_longest(*(_waves(check, trial) for check in checks), fillvalue=()):
        runs.run_all(chain.from_iterable(wave))
    results = {check.name: judge(check, trial) for check in checks}
    # Runs that go side by side can disturb each other, so a failure has to show with each run alone.
    alone = runs.alone()
    calm = replace(trial, runs=alone)
    for check in checks:
        result = results[check.name]
        if not result.ok and result.plan not in alone.finished:
            result = judge(check, calm)
        results[check.name] = explained(check, calm, result)
    return results, alone


def explained(check: Check, trial: Trial, result: Result) -> Result:
    try:
        return check.explain(trial, result) if result.status == "failed" else result
    except Blocked as blocked:
        return blocked.result


def _waves(check: Check, trial: Trial) -> Iterator[Sequence[Plan]]:
    with suppress(Blocked):  # judging will report it
        _ = trial.reference
        yield from check.waves(trial)
