"""`dataorder.run`, which checks a job without pytest, and the helpers that the plugin and the command share with it.

A factory is the user's function that builds the job. A cell is one layout of ranks and workers to check it on.
"""

from __future__ import annotations

import inspect
import shlex
import unittest
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any

from ..engine.parsing import parse_options
from ..engine.session import Session
from ..engine.verify import screen_cell, verify_cell
from ..errors import Skip, UsageError
from ..rank.job import Job, current_job
from ..rank.script import Script
from ..records.options import Cell, Options
from ..records.parsers import parsers_of
from ..records.report import CellReport, Report, ResumeFailure
from ..records.settings import Settings
from ..report.terminal import explain
from ..subject.caller import Caller
from ..subject.packed import Subject

# For each (file, name, cell id), the identities of the factories that have asked for that lock entry, in order.
_factories_by_lock_entry: dict[object, list[object]] = {}


def run(factory: Callable[[Job], Any] | Script, *, check: bool = True, **options: Any) -> Report:
    """Checks a factory without pytest. Raises `ResumeFailure` if a check fails, unless `check=False`."""
    __tracebackhide__ = True
    if current_job():
        raise UsageError('dataorder.run was called inside a rank: put the call under `if __name__ == "__main__":`')
    given_settings = {name: options.pop(name) for name in parsers_of(Settings) if name in options}
    settings = Settings(**given_settings).validated()
    parsed = parse_options(with_own_ranks(factory, options))
    subject = replace(subject_of(factory), caller=Caller.find())
    cells: list[CellReport] = []
    skips: list[str] = []
    with closing(Session(settings)) as session:
        steps = [
            partial(verify_cell, _with_lock_number(subject, cell), cell, session, f"{subject.name}[{cell.id}]")
            for cell in parsed.cells()
        ]
        if parsed.search and not parsed.cuts:
            steps.append(partial(search, subject, parsed, session, f"{subject.name}[search]"))
        for step in steps:
            try:
                cells.append(step())
            except Skip as skip:
                skips.append(str(skip))
    report = Report(tuple(cells))
    if skips and report.ok:
        raise unittest.SkipTest(skips[0])
    if check and not report.ok:
        raise ResumeFailure(explain(cells), report)
    if check and not any(cell.checked for cell in cells):
        raise ResumeFailure(f"nothing was checked: {why_skipped(cells[0])}", report)
    return report


def search(subject: Subject, options: Options, session: Session, nodeid: str) -> CellReport:
    """Has Hypothesis search for a failing restart scenario, and returns the outcome as one cell's report."""
    if find_spec("hypothesis") is None:
        raise UsageError("search needs Hypothesis: pip install hypothesis")
    from ..engine.search.hunt import hunt

    options.cells()  # This raises if the matrix is empty.
    screen = partial(screen_cell, subject, session=session, nodeid=nodeid)
    verify = partial(verify_cell, subject, session=session, nodeid=nodeid)
    return hunt(options, nodeid, screen, verify)


def with_own_ranks(factory: object, keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns `keywords`, with `ranks` defaulting to the number of processes that a script's command names."""
    if isinstance(factory, Script) and factory.ranks:
        return {"ranks": factory.ranks, **keywords}
    return keywords


def subject_of(factory: Callable[..., Any] | Script) -> Subject:
    """Describes a factory or a script for the engine: what to call, its name, and where it is defined."""
    if isinstance(factory, Script):
        # Creating the first optimizer imports torch._dynamo, which takes as long as importing torch itself.
        likely = ("torch._dynamo",) if factory.script_path().suffix == ".py" else ()
        name = shlex.join(factory.command)
        return Subject(factory.as_factory, None, factory.script_path(), name, is_a_script=True, likely_imports=likely)
    if not callable(factory):
        raise UsageError(f"a factory is a function of `job`, not a {type(factory).__name__}: pass lambda job: ...")
    function = factory
    while isinstance(function, partial):
        function = function.func
    module = inspect.getmodule(function)
    file = getattr(module, "__file__", None)
    name = getattr(function, "__qualname__", type(function).__name__)
    return Subject(factory, module.__name__ if module else None, Path(file) if file else None, name)


def _with_lock_number(subject: Subject, cell: Cell) -> Subject:
    """Numbers the subject among those of the same name, so that each gets a lock entry of its own.

    All lambdas share a name, and so do the calls of one factory with different options.
    """
    if "lock" not in cell.options.wanted:
        return subject
    given = {name: value for name, value in cell.options.given.items() if name not in ("ranks", "workers", "checks")}
    earlier = _factories_by_lock_entry.setdefault((subject.path, subject.name, cell.id), [])
    identity = (_identity(subject.factory), _identity(given))
    if identity not in earlier:
        earlier.append(identity)
    return replace(subject, lock_entry_index=earlier.index(identity))


def _identity(value: Any) -> object:
    """Returns a key that is equal for two functions with the same code that close over the same plain values."""
    if isinstance(value, partial):
        return _identity(value.func), _identity(value.keywords), [*map(_identity, value.args)]
    if isinstance(value, FunctionType):
        code = value.__code__
        defaults = value.__defaults__ or ()
        closed_over = inspect.getclosurevars(value).nonlocals.values()
        captured_reprs = [repr(captured) for captured in (*defaults, *closed_over)]
        return code.co_code, code.co_consts, code.co_names, captured_reprs
    if isinstance(value, dict):
        return {name: _identity(item) for name, item in value.items()}
    return repr(value)


def why_skipped(cell: CellReport) -> str:
    """Joins the reasons for which the checks of a cell were skipped into one line."""
    return "; ".join(f"{name}: {result.headline}" for name, result in cell.results.items())
