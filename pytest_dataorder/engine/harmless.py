"""Tells a harmless failure from a real one.

Most scripts do not restore their RNG, so a restart gets another order or another augmentation. That is harmless if each
epoch still has the right samples. To show that nothing else is wrong, the check has to pass with a fixed RNG.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..checks.base import Check
from ..checks.runs.trial import Trial
from ..records.results import Result
from .judge import judge, with_fixed_augmentation

_WHY = "each epoch has the right samples, and only random numbers differ"


def with_harmless(checks: Sequence[Check], trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    """Marks the harmless failures, and tells the user which `allow` accepts each."""
    results = dict(results)
    for check in checks:
        if results[check.name].status != "failed":
            continue
        if harmless := _if_harmless(check, trial, results[check.name]):
            allowed = ", ".join(f'"{name}": True' for name in harmless.accepted_by)
            advice = f"this is harmless unless you need exact replays: {_WHY}. Accept it with allow={{{allowed}}}"
            results[check.name] = replace(harmless, harmless=True).with_details(advice)
    return results


def _if_harmless(check: Check, trial: Trial, failure: Result) -> Result | None:
    """Returns the failure with the keys of `allow` that accept it, or None if it is not shown to be harmless."""
    with_samples = failure
    if check.for_experiments(failure) and failure.samples_unidentified:
        fixed_trial = with_fixed_augmentation(trial)
        if fixed_trial:
            trial = fixed_trial
            with_samples = judge(check, trial)
            if with_samples.status == "passed":
                return _as_other_values(failure)
    if not with_samples.accepted_by or check.for_experiments(with_samples) is None:
        return None
    # The whole check has to pass: other random numbers can hide a bug that only some checkpoints have.
    if judge(check, trial.with_fixed_rng(only=())).status != "passed":
        return None
    return replace(failure, accepted_by=_keys_to_accept(with_samples, trial))


def _as_other_values(failure: Result) -> Result:
    """For a failure that a fixed augmentation cures. It looked like another order only as its samples were hidden."""
    if failure.symptom == "reshuffled" and failure.cut:
        headline = f"after resuming {failure.cut}, the right samples are augmented with other random numbers"
        failure = replace(failure, symptom="values", headline=headline, details=(), traces=(), loss=None)
    return replace(failure, accepted_by=("values",))


def _keys_to_accept(failure: Result, trial: Trial) -> tuple[str, ...]:
    """In another order, an augmentation shows only where a batch has the same samples by chance.

    So a job that may augment needs "values" beside "order", or it would fail now and then.
    """
    is_unknown = not trial.needs.draws  # the dataset's RNGs were not watched
    uses_an_rng = any(stream.facts.draws for stream in trial.discovery_run.streams)
    may_augment = trial.has_fixed_augmentation or is_unknown or uses_an_rng
    if may_augment and "order" in failure.accepted_by:
        return "order", "values"
    return failure.accepted_by
