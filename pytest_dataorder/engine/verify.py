"""Takes one cell through the engine's phases, to its report. The marker, the command and `run` all come here."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..checks.runs.requests import Blocked
from ..checks.runs.trial import Trial
from ..checks.thresholds import MOST_COPIES
from ..disk.snapshots import LinkedFileChanged
from ..launch.cleanup import cleaning_up_first
from ..records.files import Files
from ..records.options import Cell
from ..records.plan import Interruption
from ..records.report import CellReport
from ..records.results import Result
from ..records.warnings import CheckWarning, GotSimulatedGpu
from ..subject.packed import Subject
from . import gpus
from .blame import as_one_failure, fails_before_training
from .confirm import confirmed
from .diagnose import diagnose
from .discover import DiscoveredJob, discover, summarize
from .execute import Runner
from .harmless import with_harmless
from .judge import against_known, judge_all
from .runs import CellRuns
from .schedule import answer
from .search.scenario import judge_scenario
from .session import Session
from .slow_launches import about_a_slow_launch
from .status import Status
from .warnings import with_warnings


class _SharingMayMatter(Exception):
    """Files that the first run left to the later ones may have changed a verdict. They are no longer shared."""


def verify_cell(subject: Subject, cell: Cell, session: Session, nodeid: str) -> CellReport:
    """Checks a cell, looks for the causes of its failures, and shows what its ranks printed."""

    def check(runner: Runner) -> CellReport:
        try:
            report = _check(subject, cell, session, nodeid, runner, runs_for_causes=session.settings.diagnose)
        finally:
            session.show_output(str(runner.printed))
        if session.settings.keep:
            return replace(report, kept=runner.keep())
        return report

    return _with_a_runner(check, subject, cell, session)


def screen_cell(subject: Subject, cell: Cell, session: Session, nodeid: str) -> CellReport:
    """Checks one of a search's many cells. It looks for no cause, and shows and keeps nothing."""

    def check(runner: Runner) -> CellReport:
        return _check(subject, cell, session, nodeid, runner, runs_for_causes=0)

    return _with_a_runner(check, subject, cell, session)


def _with_a_runner(check: Callable[[Runner], CellReport], subject: Subject, cell: Cell, session: Session) -> CellReport:
    """Starts over if shared files may have changed a verdict (`shared_data.py`), or a checkpoint (`homes.py`).

    Either kind of sharing is then turned off, so each happens at most once.
    """
    links_files = True
    session.status = Status()
    with cleaning_up_first(session.close):
        while True:
            try:
                with suppress(_SharingMayMatter), Runner(subject, cell, session, links_files=links_files) as runner:
                    return check(runner)
            except LinkedFileChanged:
                links_files = False
            session.status = Status(has_started_over=True)


def _check(
    subject: Subject, cell: Cell, session: Session, nodeid: str, runner: Runner, runs_for_causes: int
) -> CellReport:
    started = time.monotonic()
    status = session.status
    runs = CellRuns(runner.launch)
    job = answer(partial(discover, subject, cell, session.settings, runs), runs)
    slow_launch = answer(partial(about_a_slow_launch, job.trial), runs)
    if slow_launch and slow_launch not in session.slow_launches:
        session.slow_launches.add(slow_launch)
        session.warn_at_once(slow_launch)

    if cell.options.scenario:
        trial, results = answer(partial(judge_scenario, job.checks, job.trial), runs)
        undisturbed = runs
    else:
        trial = job.trial
        results, undisturbed = _execute_and_judge(job, runs, status)
        if answer(partial(gpus.crashes_only_on_cpus, job.checks, trial, results), runs):
            if "gpu" in cell.options.given:
                results = {name: _as_a_crash_on_cpus(result) for name, result in results.items()}
            else:
                job = answer(partial(discover, subject, _with_a_gpu(cell), session.settings, runs), runs)
                job.warnings.append(GotSimulatedGpu("crashes on CPUs"))
                trial = job.trial
                results, undisturbed = _execute_and_judge(job, runs, status)
    if runner.sandbox.has_guessed and answer(partial(_sharing_may_matter, trial, undisturbed, results), runs):
        runner.sandbox.stop_guessing()
        raise _SharingMayMatter

    results = runner.sandbox.without_our_own_failures(results)
    results = answer(partial(with_warnings, job.checks, trial, results, runner.warnings), runs)
    report = answer(partial(_report, nodeid, job, trial, results, seconds=time.monotonic() - started), runs)
    if runs_for_causes and not trial.obstacle:
        status.report = report
        seconds_per_run = (time.monotonic() - started) / len(undisturbed.finished)
        results = diagnose(job.checks, trial, undisturbed, results, runs_for_causes, seconds_per_run, status)
        status.report = None
    return replace(report, results=results | job.inapplicable, seconds=round(time.monotonic() - started, 3))


def _with_a_gpu(cell: Cell) -> Cell:
    return replace(cell, options=replace(cell.options, gpu=True))


def _as_a_crash_on_cpus(result: Result) -> Result:
    """For a user who has ruled the simulated GPU out. Such a crash says nothing about the job's data."""
    if not gpus.is_a_crash(result):
        return result
    fix = "it does not crash on the simulated GPU, so remove gpu=False"
    return replace(result, status="inconclusive", symptom=None).with_fix(fix)


def _execute_and_judge(job: DiscoveredJob, runs: CellRuns, status: Status) -> tuple[dict[str, Result], CellRuns]:
    """Returns the results, and those of the runs that no other run can have disturbed. Experiments use only these."""
    trial = job.trial
    status.begin("checking", _expected_runs(job))
    status.unconfirmed.clear()
    results = judge_all(job.checks, trial, runs, so_far=status.unconfirmed)

    status.begin("confirming a failure", sum(not result.ok for result in results.values()))
    results, undisturbed = confirmed(job.checks, trial, runs, results)
    results = answer(partial(with_harmless, job.checks, replace(trial, runs=undisturbed), results), undisturbed)
    runs.adopt(undisturbed)  # a warning looks at the runs behind a result, and those side by side may have failed
    if fails_before_training(trial):
        results = answer(partial(as_one_failure, trial, results), runs)
    results = {name: against_known(name, result, trial.options.known) for name, result in results.items()}
    return results, undisturbed


def _expected_runs(job: DiscoveredJob) -> int:
    """A rough guess for the progress bar: a run for each check, one that saves, and a script's restarts."""
    stream = job.trial.discovery_run.streams[0]
    restarts = min(len(Files(stream.facts.script.writes).saves()), job.trial.needs.copies or MOST_COPIES)
    return len(job.checks) + 1 + restarts


def _sharing_may_matter(trial: Trial, runs: CellRuns, results: dict[str, Result]) -> bool:
    """Shared files can fail a correct job. They can also hide a bug that shows only in a run which has to make them."""
    if any(not result.ok and not result.harmless for result in results.values()):
        return True
    with suppress(Blocked):  # a failure that the user has named in `known`
        first_run = [stream.digests for stream in trial.discovery_run.streams]
        if [stream.digests for stream in trial.reference.history.streams] != first_run:
            return True
    for plan, run in runs.finished.items():
        is_uninterrupted = plan.origin is None and plan.interruption == Interruption()
        has_failed = run.history.fault and not run.history.own_ranks
        if is_uninterrupted and has_failed and plan.gpu == trial.options.gpu:
            return True
    return False


def _report(nodeid: str, job: DiscoveredJob, trial: Trial, results: dict[str, Result], seconds: float) -> CellReport:
    warnings: list[CheckWarning] = []
    for result in results.values():
        if result.ok:
            warnings += result.warnings
    history = trial.discovery_run
    return CellReport(
        nodeid=nodeid,
        ranks=trial.cell.ranks,
        workers=trial.cell.workers,
        seconds=round(seconds, 3),
        results=results | job.inapplicable,
        driver=None if history.fault else history.streams[0].facts.driver,
        warnings=list(dict.fromkeys([*warnings, *job.warnings])),
        plain=trial.cell.plain,
        job=summarize(trial),
        skip=trial.options.skip,
        allow=trial.options.allow,
    )
