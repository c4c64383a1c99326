"""A failure in which each epoch has the right samples is harmless, once it is shown that only the draws differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..checks.base import Check
from ..model.results import Result
from ..planning.trial import Trial
from .judging import judge


def with_harmless(checks: Sequence[Check], trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    results = dict(results)
    for check in checks:
        result = results[check.name]
        if result.status == "failed" and result.accepted_by and (rerun := check.for_experiments(result)):
            steady = trial.steadied(only=trial.copies_behind(result))
            if judge(rerun, steady).status == "passed":
                keys = _to_accept(result, trial)
                allowed = ", ".join(f'"{name}": True' for name in keys)
                why = "each epoch has the right samples, and with the random draws held steady all is equal"
                results[check.name] = replace(result, harmless=True, accepted_by=keys).with_details(
                    f"harmless: {why}; accept it with allow={{{allowed}}}"
                )
    return results


def _to_accept(result: Result, trial: Trial) -> tuple[str, ...]:
    """In another order, augmentation shows only where a batch has the same samples by chance."""
    may_augment = not trial.needs.draws or any(stream.facts.draws for stream in trial.scout.streams)
    return ("order", "values") if may_augment and "order" in result.accepted_by else result.accepted_by
