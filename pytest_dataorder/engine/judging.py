"""Has each check judge a trial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, zip_longest
from operator import or_

from ..checks.base import Check
from ..model.plan import Plan
from ..model.results import Result, inconclusive
from ..model.warnings import WITH_FIXED_AUGMENTATION, InexactResume
from ..planning.runs import Blocked
from ..planning.stilling import with_still_draws
from ..planning.trial import Needs, Trial
from .runs import CellRuns


def needs_of(checks: Sequence[Check]) -> Needs:
    return reduce(or_, (check.needs for check in checks), Needs())


def judge(check: Check, trial: Trial) -> Result:
    """Where the samples could not be told apart, it tries again with the augmentation held still."""
    result = _as_it_is(check, trial)
    is_about_draws = result.status == "failed" and not trial.options.allow.values
    if not result.is_blind or is_about_draws or not (still := with_still_draws(trial)):
        return result
    second = _as_it_is(check, still)
    if second.is_blind or second.fault or second.status not in ("passed", "failed"):
        return result
    if not second.ok:
        return second.with_details(WITH_FIXED_AUGMENTATION)
    if result.status == "failed" and not second.warnings:
        return second.with_warnings(InexactResume(0, 0, with_fixed_augmentation=True))
    return second


def _as_it_is(check: Check, trial: Trial) -> Result:
    try:
        _ = trial.reference  # without one, no check means anything
        return requiring_evidence(check, check.judge(trial))
    except Blocked as blocked:
        return blocked.result


def requiring_evidence(check: Check, result: Result) -> Result:
    """The one place that keeps a check from passing just because it found nothing to compare."""
    if result.status == "passed" and not getattr(result.evidence, check.compares):
        return inconclusive(f"no {check.compares} could be compared, so there is no verdict", *result.notes)
    return result


def judge_side_by_side(checks: Sequence[Check], trial: Trial, runs: CellRuns) -> dict[str, Result]:
    for wave in zip_longest(*(_waves(check, trial) for check in checks), fillvalue=()):
        runs.run_all(chain.from_iterable(wave))
    return {check.name: judge(check, trial) for check in checks}


def explained(check: Check, trial: Trial, result: Result) -> Result:
    try:
        return check.explain(trial, result) if result.status == "failed" else result
    except Blocked as blocked:
        return blocked.result


def _waves(check: Check, trial: Trial) -> Iterator[Sequence[Plan]]:
    with suppress(Blocked):  # judging will report it
        _ = trial.reference
        yield from check.waves(trial)
