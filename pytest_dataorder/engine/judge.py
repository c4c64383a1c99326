"""Has each check judge a trial."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, zip_longest
from operator import or_

from ..checks.base import Check
from ..planning.fixed_augmentation import with_fixed_augmentation
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from ..records.plan import Plan
from ..records.results import Result, failed, inconclusive
from ..records.warnings import WITH_FIXED_AUGMENTATION, InexactResume
from .runs import CellRuns


def needs_of(checks: Sequence[Check]) -> Needs:
    return reduce(or_, (check.needs for check in checks), Needs())


def judge(check: Check, trial: Trial) -> Result:
    """Where the samples could not be told apart, it tries again with the augmentation held still."""
    result = _as_it_is(check, trial)
    is_about_draws = result.status == "failed" and not trial.options.allow.values
    if not result.samples_unidentified or is_about_draws or not (still := with_fixed_augmentation(trial)):
        return result
    second = _as_it_is(check, still)
    if second.samples_unidentified or second.fault or second.status not in ("passed", "failed"):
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


def against_known(name: str, result: Result, known: Mapping[str, str]) -> Result:
    entries = {key.partition(":")[2]: reason for key, reason in known.items() if key.partition(":")[0] == name}
    if not entries or result.status in ("skipped", "inconclusive"):
        return result
    if result.status == "passed":
        reason = next(iter(entries.values()))
        return failed(
            None, f"this check passes, but known= expects it to fail ({reason}): remove the entry", cut=result.cut
        )
    covering = entries.get(result.symptom or "", None if result.symptom in ("crash", "hang") else entries.get(""))
    if covering is None:
        return result.with_details(f"known= does not cover this symptom; the key for it is '{name}:{result.symptom}'")
    return replace(result, status="known").with_details(f"known: {covering}")
