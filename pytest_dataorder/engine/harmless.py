"""A failure in which each epoch has the right samples is harmless, once it is shown that only the draws differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..checks.base import Check
from ..planning.fixed_augmentation import with_fixed_augmentation
from ..planning.trial import Trial
from ..records.results import Result
from .judge import judge


def with_harmless(checks: Sequence[Check], trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    results = dict(results)
    for check in checks:
        if results[check.name].status == "failed" and (result := _if_harmless(check, trial, results[check.name])):
            allowed = ", ".join(f'"{name}": True' for name in result.accepted_by)
            why = "each epoch has the right samples, and with the random draws held steady all is equal"
            results[check.name] = replace(result, harmless=True).with_details(
                f"harmless: {why}; accept it with allow={{{allowed}}}"
            )
    return results


def _if_harmless(check: Check, trial: Trial, result: Result) -> Result | None:
    """With the keys of `allow` that accept it."""
    seen = result
    if check.for_experiments(result) and result.samples_unidentified and (still := with_fixed_augmentation(trial)):
        trial, seen = still, judge(check, still)
        if seen.status == "passed":
            return _as_other_values(result)
    if not seen.accepted_by or check.for_experiments(seen) is None:
        return None
    # The whole check has to pass: other random numbers can hide a bug that only some checkpoints have.
    if judge(check, trial.with_fixed_rng(only=())).status == "passed":
        return replace(result, accepted_by=_to_accept(seen, trial))
    return None


def _as_other_values(result: Result) -> Result:
    """What was said of the order was a guess."""
    headline = f"after a restart {result.cut}, the right samples come with other random draws"
    if result.symptom == "reshuffled" and result.cut:
        result = replace(result, symptom="values", headline=headline, details=(), traces=(), summary=False)
    return replace(result, accepted_by=("values",))


def _to_accept(result: Result, trial: Trial) -> tuple[str, ...]:
    """In another order, augmentation shows only where a batch has the same samples by chance."""
    may_augment = (
        trial.has_fixed_augmentation
        or not trial.needs.draws
        or any(stream.facts.draws for stream in trial.discovery_run.streams)
    )
    return ("order", "values") if may_augment and "order" in result.accepted_by else result.accepted_by
