"""`dataorder.run`, and what it shares with the plugin."""

from __future__ import annotations

import inspect
import unittest
from collections.abc import Callable
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .engine.parsing import parse_options
from .engine.session import Session
from .engine.verify import screen_cell, verify_cell
from .errors import Skip, UsageError
from .model.options import Options
from .model.report import CellReport, Report, ResumeFailure
from .model.settings import Settings
from .model.subject import Subject
from .rank.job import Job, current_job
from .render.terminal import explain


def run(factory: Callable[[Job], Any], *, check: bool = True, **options: Any) -> Report:
    """Checks a factory without pytest. Raises `ResumeFailure` if a check fails, unless `check=False`."""
    __tracebackhide__ = True
    if current_job():
        raise UsageError('dataorder.run was called inside a rank: put the call under `if __name__ == "__main__":`')
    settings = Settings(**{name: options.pop(name) for name in Settings._fields if name in options}).validated()
    parsed, subject = parse_options(options), subject_of(factory)
    with closing(Session(settings)) as session:
        try:
            cells = [verify_cell(subject, cell, session, f"{subject.name}[{cell.id}]") for cell in parsed.cells()]
            if parsed.search:
                cells.append(search(subject, parsed, session, f"{subject.name}[search]"))
        except Skip as skip:
            raise unittest.SkipTest(str(skip)) from None
    report = Report(tuple(cells))
    if check and not report.ok:
        raise ResumeFailure("\n\n".join(f"{cell.nodeid}\n{explain(cell)}" for cell in cells if not cell.ok), report)
    if check and not any(cell.checked for cell in cells):
        raise ResumeFailure(f"nothing was checked: {why_skipped(cells[0])}", report)
    return report


def search(subject: Subject, options: Options, session: Session, nodeid: str) -> CellReport:
    if find_spec("hypothesis") is None:
        raise UsageError("search needs Hypothesis: pip install hypothesis")
    from .engine.search.hunt import hunt

    options.cells()  # refuses an empty matrix
    screen, verify = (partial(each, subject, session=session, nodeid=nodeid) for each in (screen_cell, verify_cell))
    return hunt(options, nodeid, screen, verify)


def subject_of(factory: Callable[..., Any]) -> Subject:
    if not callable(factory):
        raise UsageError(f"a factory is a function of `job`, not a {type(factory).__name__}: pass lambda job: ...")
    function = factory
    while isinstance(function, partial):
        function = function.func
    module = inspect.getmodule(function)
    file = getattr(module, "__file__", None)
    name = getattr(function, "__qualname__", type(function).__name__)
    return Subject(factory, module.__name__ if module else None, Path(file) if file else None, name)


def why_skipped(cell: CellReport) -> str:
    return "; ".join(f"{name}: {result.headline}" for name, result in cell.results.items())
