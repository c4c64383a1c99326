"""A failure in which each epoch has the right samples is harmless, once it is shown that only the draws differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..checks.base import Check
from ..model.results import Result
from ..planning.stilling import with_still_draws
from ..planning.trial import Needs, Trial
from .judging import judge


def with_harmless(checks: Sequence[Check], trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    results = dict(results)
    for check in checks:
        result = results[check.name]
        rerun = check.for_experiments(result) if result.status == "failed" else None
        if rerun and (keys := _shown_harmless(rerun, trial, result)):
            allowed = ", ".join(f'"{name}": True' for name in keys)
            why = "each epoch has the right samples, and with the random draws held steady all is equal"
            results[check.name] = replace(result, harmless=True, accepted_by=keys).with_details(
                f"harmless: {why}; accept it with allow={{{allowed}}}"
            )
    return results


def _shown_harmless(check: Check, trial: Trial, result: Result) -> tuple[str, ...]:
    """The keys of `allow` that accept it."""
    only = trial.copies_behind(result)
    if result.is_blind and (still := with_still_draws(trial)):
        trial = replace(still, needs=still.needs | Needs(only=only))
        if (result := judge(check, trial)).status == "passed":
            return ("values",)
    if result.accepted_by and judge(check, trial.steadied(only)).status == "passed":
        return _to_accept(result, trial)
    return ()


def _to_accept(result: Result, trial: Trial) -> tuple[str, ...]:
    """In another order, augmentation shows only where a batch has the same samples by chance."""
    may_augment = trial.is_stilled or not trial.needs.draws or any(stream.facts.draws for stream in trial.scout.streams)
    return ("order", "values") if may_augment and "order" in result.accepted_by else result.accepted_by
