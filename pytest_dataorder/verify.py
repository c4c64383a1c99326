"""From a cell to its report: the one engine behind the marker, `check_resume` and `run`."""

from __future__ import annotations

import time

from .diagnose import diagnose
from .engine.judge import judge_all
from .engine.runner import Runner
from .engine.session import Session
from .engine.trial import Trial
from .options import Cell
from .report import CellReport
from .search.scenario import judge_scenario
from .subject import Subject


def verify_cell(subject: Subject, cell: Cell, session: Session, nodeid: str, *, quiet: bool = False) -> CellReport:
    """A `quiet` cell is one of a search's many: it is not diagnosed, and prints and keeps nothing."""
    started = time.monotonic()
    with Runner(subject, cell.options, session, quiet=quiet) as runner:
        trial = Trial(cell, runner)
        trial, results = judge_scenario(trial) if cell.options.scenario else (trial, judge_all(trial))
        if not quiet:
            results = diagnose(trial, results)
        driver = None if trial.scout.fault else trial.scout.streams[0].facts.driver
    seconds = round(time.monotonic() - started, 3)
    return CellReport(nodeid, cell.ranks, cell.workers, seconds, results, driver, runner.kept)
