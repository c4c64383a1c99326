"""Judges a trial, check by check."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..options import POINTS
from ..plan import Plan
from ..report import Result, failed
from . import elastic, lock, resuming, sweep, whole_runs
from .trial import Reference, Trial


def judge_all(trial: Trial) -> dict[str, Result]:
    if not trial.obstacle and isinstance(trial.reference, Reference):
        _run_ahead(trial, trial.reference)
    return {name: against_known(name, judge(trial, name), trial.options.known) for name in trial.options.wanted}


def judge(trial: Trial, name: str) -> Result:
    if trial.obstacle:
        return trial.obstacle
    if isinstance(reference := trial.reference, Result):
        return reference
    if name == "sweep":  # confirms each failing cut in its own way
        return sweep.sweep(trial, reference)
    procedures = {
        "twice": lambda: resuming.twice(trial, reference),
        "chain": lambda: resuming.chain(trial),
        "repeat": lambda: whole_runs.repeats(trial, reference),
        "partition": lambda: whole_runs.partitions(trial, reference),
        "variety": lambda: whole_runs.varies(trial),
        "elastic": lambda: elastic.check(trial, reference),
        "lock": lambda: lock.check(trial, reference),
    }
    return trial.runner.confirmed(procedures.get(name) or (lambda: resuming.point(trial, reference, name).result))


def _run_ahead(trial: Trial, reference: Reference) -> None:
    """Starts together the runs that do not wait for one another. The second wave keeps `twice` company."""
    wanted = trial.options.wanted

    def run(*plans: Plan | Result | None) -> None:
        trial.runner.run_all(plan for plan in plans if isinstance(plan, Plan))

    run(*(resuming.point_plan(trial, reference, name) for name in POINTS if name in wanted))
    run(
        resuming.twice_plan(trial, reference) if "twice" in wanted else None,
        whole_runs.reseeded_plan(trial) if "variety" in wanted else None,
        whole_runs.single_plan(trial, reference) if "partition" in wanted else None,
    )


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
        note = f"known= does not cover this symptom; the key for it is '{name}:{result.symptom}'"
        return replace(result, details=(*result.details, note))
    return replace(result, status="known", details=(*result.details, f"known: {covering}"))
