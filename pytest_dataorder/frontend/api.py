"""`dataorder.run`, and what it shares with the plugin."""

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
from ..records.report import CellReport, Report, ResumeFailure
from ..records.settings import Settings
from ..report.terminal import explain
from ..subject.caller import Caller
from ..subject.packed import Subject

_locked: dict[object, list[object]] = {}  # by lock entry: the factories that have asked for it


def run(factory: Callable[[Job], Any] | Script, *, check: bool = True, **options: Any) -> Report:
    """Checks a factory without pytest. Raises `ResumeFailure` if a check fails, unless `check=False`."""
    __tracebackhide__ = True
    if current_job():
        raise UsageError('dataorder.run was called inside a rank: put the call under `if __name__ == "__main__":`')
    settings = Settings(**{name: options.pop(name) for name in Settings._fields if name in options}).validated()
    parsed, subject = (
        parse_options(with_own_ranks(factory, options)),
        replace(subject_of(factory), caller=Caller.find()),
    )
    cells: list[CellReport] = []
    skips: list[str] = []
    with closing(Session(settings)) as session:
        steps = [
            partial(verify_cell, _numbered(subject, cell), cell, session, f"{subject.name}[{cell.id}]")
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
        raise ResumeFailure("\n\n".join(f"{cell.nodeid}\n{explain(cell)}" for cell in cells if not cell.ok), report)
    if check and not any(cell.checked for cell in cells):
        raise ResumeFailure(f"nothing was checked: {why_skipped(cells[0])}", report)
    return report


def search(subject: Subject, options: Options, session: Session, nodeid: str) -> CellReport:
    if find_spec("hypothesis") is None:
        raise UsageError("search needs Hypothesis: pip install hypothesis")
    from ..engine.search.hunt import hunt

    options.cells()  # refuses an empty matrix
    screen, verify = (partial(each, subject, session=session, nodeid=nodeid) for each in (screen_cell, verify_cell))
    return hunt(options, nodeid, screen, verify)


def with_own_ranks(factory: object, keywords: dict[str, Any]) -> dict[str, Any]:
    """A launch line that says how many processes it has needs no `ranks`."""
    return {"ranks": factory.ranks, **keywords} if isinstance(factory, Script) and factory.ranks else keywords


def subject_of(factory: Callable[..., Any] | Script) -> Subject:
    if isinstance(factory, Script):
        # The first optimizer imports this, which takes as long as torch itself.
        likely = ("torch._dynamo",) if factory.namesake().suffix == ".py" else ()
        name = shlex.join(factory.command)
        return Subject(factory.as_factory, None, factory.namesake(), name, is_a_script=True, likely_imports=likely)
    if not callable(factory):
        raise UsageError(f"a factory is a function of `job`, not a {type(factory).__name__}: pass lambda job: ...")
    function = factory
    while isinstance(function, partial):
        function = function.func
    module = inspect.getmodule(function)
    file = getattr(module, "__file__", None)
    name = getattr(function, "__qualname__", type(function).__name__)
    return Subject(factory, module.__name__ if module else None, Path(file) if file else None, name)


def _numbered(subject: Subject, cell: Cell) -> Subject:
    """Lambdas share a name, and so do the calls of one factory with other options. Each needs its own lock entry."""
    if "lock" not in cell.options.wanted:
        return subject
    given = {name: value for name, value in cell.options.given.items() if name not in ("ranks", "workers", "checks")}
    earlier = _locked.setdefault((subject.path, subject.name, cell.id), [])
    if (identity := (_identity(subject.factory), _identity(given))) not in earlier:
        earlier.append(identity)
    return replace(subject, namesakes=earlier.index(identity))


def _identity(value: Any) -> object:
    """Equal for two functions that are written alike and close over the same plain values."""
    if isinstance(value, partial):
        return _identity(value.func), _identity(value.keywords), [*map(_identity, value.args)]
    if isinstance(value, FunctionType):
        code, held = value.__code__, (*(value.__defaults__ or ()), *inspect.getclosurevars(value).nonlocals.values())
        return code.co_code, code.co_consts, code.co_names, [repr(each) for each in held]
    return {name: _identity(each) for name, each in value.items()} if isinstance(value, dict) else repr(value)


def why_skipped(cell: CellReport) -> str:
    return "; ".join(f"{name}: {result.headline}" for name, result in cell.results.items())
