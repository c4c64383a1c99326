"""From a cell to its report: the one engine behind the marker, `check_resume` and `run`."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..checks import for_a_script, selected
from ..checks.base import Check
from ..compare.scripts.files import Files
from ..errors import Skip
from ..launch.termination import cleaning_up_first
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from ..records.history import ModelFacts
from ..records.options import Cell
from ..records.plan import Interruption
from ..records.report import CellReport, JobSummary
from ..records.results import Result, skipped
from ..subject.packed import Subject
from .blame import fails_before_training, told_once
from .confirm import confirmed
from .diagnose import diagnose
from .discover import counted, fitted, what_was_fitted, with_a_gpu_if_needed
from .execute import Runner
from .harmless import with_harmless
from .judge import against_known, needs_of
from .runs import CellRuns
from .search.scenario import judge_scenario
from .session import Session
from .warnings import with_warnings


class _SharingMayMatter(Exception):
    """The files that the first run left to the later ones may have changed a verdict. They are gone now."""


def verify_cell(subject: Subject, cell: Cell, session: Session, nodeid: str) -> CellReport:
    def verify(runner: Runner) -> CellReport:
        try:
            report = _report(subject, cell, session, nodeid, runner, session.settings.diagnose)
        finally:
            session.show_output(str(runner.printed))
        return replace(report, kept=runner.keep()) if session.settings.keep else report

    return _with_a_runner(verify, subject, cell, session)


def screen_cell(subject: Subject, cell: Cell, session: Session, nodeid: str) -> CellReport:
    """For one of a search's many cells: finds no causes, and shows and keeps nothing."""
    return _with_a_runner(partial(_report, subject, cell, session, nodeid, budget=0), subject, cell, session)


def _with_a_runner(work: Callable[[Runner], CellReport], subject: Subject, cell: Cell, session: Session) -> CellReport:
    with cleaning_up_first(session.close):
        with suppress(_SharingMayMatter), Runner(subject, cell, session) as runner:
            return work(runner)
        with Runner(subject, cell, session) as runner:
            return work(runner)


def _report(subject: Subject, cell: Cell, session: Session, nodeid: str, runner: Runner, budget: int) -> CellReport:
    started, runs, checks = time.monotonic(), CellRuns(runner.launch), selected(cell.options)
    trial = Trial(subject, session.settings, cell, needs_of(checks), runs)
    trial, about_gpus = with_a_gpu_if_needed(fitted(trial))
    trial = fitted(trial)  # it may not have trained until now
    of_the_cell = [
        *about_gpus,
        *what_was_fitted(cell, trial.cell),
        *trial.discovery_run.streams[0].facts.script.warnings,
    ]
    cell, fault, inapplicable = trial.cell, trial.discovery_run.fault, dict[str, Result]()
    if fault and fault.kind == "skip":
        raise Skip(fault.headline)
    if trial.discovery_run.is_script:
        trial, checks, inapplicable = _of_a_script(trial)
    if cell.options.scenario:
        trial, results = judge_scenario(checks, trial)
    else:
        results, runs = _judged(checks, trial, runs)
    if runner.sandbox.has_guessed and _sharing_may_matter(trial, runs, results):
        runner.sandbox.stop_guessing()
        raise _SharingMayMatter
    results = with_warnings(checks, trial, results, runner.warnings)
    if budget and not trial.obstacle:
        results = diagnose(checks, trial, runs, results, budget, (time.monotonic() - started) / len(runs.finished))
    results |= inapplicable
    driver = None if fault else trial.discovery_run.streams[0].facts.driver
    of_the_checks = [warning for result in results.values() if result.ok for warning in result.warnings]
    warnings = list(dict.fromkeys([*of_the_checks, *of_the_cell]))
    seconds = round(time.monotonic() - started, 3)
    return CellReport(
        nodeid,
        cell.ranks,
        cell.workers,
        seconds,
        results,
        driver,
        warnings=warnings,
        plain=cell.plain,
        job=summary_of(trial),
    )


def _sharing_may_matter(trial: Trial, runs: CellRuns, results: dict[str, Result]) -> bool:
    """Shared files can fail a correct job. They can also hide a bug that shows only in a run which has to make them."""
    if any(not result.ok and not result.harmless for result in results.values()):
        return True
    with suppress(Blocked):  # a failure that the user has named in `known`
        first_run = [stream.digests for stream in trial.discovery_run.streams]
        if [stream.digests for stream in trial.reference.history.streams] != first_run:
            return True
    for plan, run in runs.finished.items():
        is_undisturbed = plan.origin is None and plan.interruption == Interruption()
        if is_undisturbed and plan.gpu == trial.options.gpu and run.history.fault and not run.history.own_ranks:
            return True
    return False


def _judged(checks: list[Check], trial: Trial, runs: CellRuns) -> tuple[dict[str, Result], CellRuns]:
    """The results, and the runs that went alone, which experiments can trust."""
    results, alone = confirmed(checks, trial, runs)
    results = with_harmless(checks, replace(trial, runs=alone), results)
    runs.adopt(alone)  # a warning looks at the runs behind a result, and those side by side may have failed
    results = told_once(trial, results) if fails_before_training(trial) else results
    return {name: against_known(name, result, trial.options.known) for name, result in results.items()}, alone


def _of_a_script(trial: Trial) -> tuple[Trial, list[Check], dict[str, Result]]:
    if trial.options.scenario:
        raise Skip("a search draws its own cuts, and a script saves where it likes: use the sweep check")
    cell = replace(trial.cell, options=for_a_script(trial.options))
    checks = [check for check in selected(cell.options) if not check.chooses_its_cuts]
    reason = "a script saves where it likes, so it cannot be cut at a chosen point: use the sweep check"
    inapplicable = {check.name: skipped(reason) for check in selected(cell.options) if check.chooses_its_cuts}
    needs = needs_of(checks) | Needs(draws=trial.needs.draws)  # the scout has run already
    return counted(replace(trial, cell=cell, needs=needs)), checks, inapplicable


def summary_of(trial: Trial) -> JobSummary:
    stream = trial.discovery_run.streams[0]
    model = _model_of(trial)
    device = "cpu"
    if stream.facts.has_simulated_gpu:
        device = "simulated gpu"
    elif model and model.is_on_a_gpu:
        device = "gpu"
    saves = Files(stream.facts.script.writes).saves() if trial.discovery_run.is_script else stream.offers
    return JobSummary(
        ranks=trial.cell.ranks,
        device=device,
        strategy=model.strategy if model else None,
        precision=model.precision if model else None,
        steps=len(stream),
        checkpoints=len(saves),
    )


def _model_of(trial: Trial) -> ModelFacts | None:
    """Only the run that saves has its model watched."""
    with suppress(Blocked):
        return trial.reference.history.streams[0].facts.model
    return None
