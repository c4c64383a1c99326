"""The fourth phase: has a check compare what the runs recorded, and applies the rules that hold for every check.

- A check that compared nothing cannot pass.
- Where augmentation hides which samples a batch holds, the check is tried again with that augmentation's RNG fixed.
- A failure that the user expects, by `known=`, is no failure.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..checks.base import Check
from ..checks.batches import samples
from ..checks.runs.requests import Blocked
from ..checks.runs.trial import Trial
from ..checks.thresholds import MOST_DRAWING_LINES
from ..records.plan import Probe
from ..records.results import Result, failed, inconclusive
from ..records.warnings import WITH_FIXED_AUGMENTATION, InexactResume
from .runs import CellRuns
from .schedule import in_rounds


def judge_all(
    checks: Sequence[Check], trial: Trial, runs: CellRuns, so_far: dict[str, Result] | None = None
) -> dict[str, Result]:
    """Judges the checks on these runs, and has those executed that they ask for. `so_far` gets each result at once."""
    trial = replace(trial, runs=runs)
    questions = {check.name: partial(judge, check, trial) for check in checks}
    return in_rounds(questions, runs, {} if so_far is None else so_far)


def judge(check: Check, trial: Trial) -> Result:
    """Returns the check's result, or raises `RunsNeeded`. It starts nothing."""
    result = _judge_once(check, trial)
    if not result.samples_unidentified:
        return result
    if result.status == "failed" and not trial.options.allow.values:
        return result  # other random numbers are a failure too, so knowing the samples would not help
    fixed_trial = with_fixed_augmentation(trial)
    if fixed_trial is None:
        return result

    second = _judge_once(check, fixed_trial)
    if second.samples_unidentified or second.fault or second.status not in ("passed", "failed"):
        return result
    if second.status == "failed":
        return second.with_details(WITH_FIXED_AUGMENTATION)
    if result.status == "failed" and not second.warnings:
        return second.with_warnings(InexactResume(0, 0, with_fixed_augmentation=True))
    return second


def _judge_once(check: Check, trial: Trial) -> Result:
    try:
        _ = trial.reference  # without the uninterrupted run, no check means anything
        result = check.judge(trial)
    except Blocked as blocked:
        result = blocked.result
    if result.status == "passed" and not getattr(result.evidence, check.compares):
        return inconclusive(f"no {check.compares} could be compared", *result.notes)
    return result


def explained(check: Check, trial: Trial, result: Result) -> Result:
    """Lets a check that has failed spend more runs on finding the exact symptom."""
    if result.status != "failed":
        return result
    try:
        return check.explain(trial, result)
    except Blocked as blocked:
        return blocked.result


def against_known(name: str, result: Result, known: Mapping[str, str]) -> Result:
    """Holds a check's result against `known=`, whose keys are "check" or "check:symptom"."""
    reasons = {}  # by symptom; an empty one stands for any
    for key, reason in known.items():
        check, _, symptom = key.partition(":")
        if check == name:
            reasons[symptom] = reason
    if not reasons or result.status in ("skipped", "inconclusive"):
        return result
    if result.status == "passed":
        first_reason = next(iter(reasons.values()))
        headline = f"this check passes, but known= expects it to fail ({first_reason})"
        return failed(None, headline, fix="remove the entry", cut=result.cut)

    covering = reasons.get(result.symptom or "")
    if covering is None and result.symptom not in ("crash", "hang"):  # those two have to be named
        covering = reasons.get("")
    if covering is None:
        return result.with_details(f"known= does not cover this symptom. The key for it is '{name}:{result.symptom}'")
    return replace(result, status="known").with_details(f"this failure is expected: {covering}")


def with_fixed_augmentation(trial: Trial) -> Trial | None:
    """Returns the trial with a fixed RNG on the source lines that augment, or None if that does not help.

    It takes one run for each line that uses random numbers. A line that only picks or orders samples stays random.
    """
    if trial.has_fixed_augmentation:
        return None
    plan = replace(
        trial.discovery_plan,
        name="draws held still",
        watch_dataset_rngs=False,
        probe=Probe(),
        fixed_rng_lines=frozenset(),
    )
    plain = trial.runs.history_of(replace(plan, probe=Probe(finds_draws=True)))
    lines = plain.streams[0].facts.drawing_lines
    if plain.fault or not 0 < len(lines) <= MOST_DRAWING_LINES:
        return None
    all_fixed = replace(plan, fixed_rng_lines=lines)
    all_fixed_but = {line: replace(plan, fixed_rng_lines=lines - {line}) for line in lines}
    trial.runs.ask_for([all_fixed, *all_fixed_but.values()])
    # A line augments if the samples look different once it alone is random again, and still come in the same batches.
    # A fixed RNG on a line that picks a mixture's source would change which samples come, and prove nothing.
    fixed = trial.runs.history_of(all_fixed)
    augmenting: frozenset[str] = frozenset()
    for line in lines:
        random_again = trial.runs.history_of(all_fixed_but[line])
        if not samples.look_the_same(random_again, fixed) and not samples.have_moved(random_again, fixed):
            augmenting |= {line}
    if not augmenting:
        return None
    unaugmented = trial.runs.history_of(replace(plan, fixed_rng_lines=augmenting))
    if samples.samples_identifiable_with_fixed_rng(plain, unaugmented) and not samples.have_moved(plain, unaugmented):
        return replace(trial, fixed_rng_lines=trial.fixed_rng_lines | augmenting, has_fixed_augmentation=True)
    return None
