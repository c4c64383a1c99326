"""Runs the cells of one command line, and prints their verdicts."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from ...engine.log import LOGGER
from ...engine.session import Session
from ...engine.verify import verify_cell
from ...errors import LaunchError, Skip, UsageError
from ...records.options import Cell
from ...records.report import CellReport
from ...report import costs, grid
from ...report.documents import write_report
from ...report.progress import Progress
from ...report.spelling import as_flags
from ...report.terminal import explain, printable
from .. import api
from .arguments import Invocation, parse

_PASSED, _FAILED, _MISUSED, _INTERRUPTED = 0, 1, 2, 130


def main(words: Sequence[str] | None = None) -> int:
    try:
        invocation = parse(sys.argv[1:] if words is None else words)
        return _conclude(invocation, _verify(invocation))
    except (UsageError, LaunchError, Skip) as error:
        print(printable(as_flags(f"dataorder: {error}")), file=sys.stderr)
        return _MISUSED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _verify(invocation: Invocation) -> list[CellReport]:
    script, subject, reports = invocation.script, api.subject_of(invocation.script), []
    name = script.name
    if invocation.verbose:
        LOGGER.addHandler(logging.StreamHandler(sys.stdout))
        LOGGER.setLevel(logging.INFO)
    with closing(
        Session(invocation.settings, show_output=_say if invocation.verbose else lambda text: None)
    ) as session:
        for cell in invocation.options.cells():
            progress = Progress(f"{name}[{cell.id}]", partial(print, end="", file=sys.stderr, flush=True), _width)
            if invocation.settings.debug is None:
                session.progress = progress.show
            try:
                report = verify_cell(subject, cell, session, name)
            finally:
                progress.clear()
            layout = replace(cell, ranks=report.ranks).id  # a command may start its own
            reports.append(replace(report, nodeid=f"{name}::{os.path.basename(name)}[{layout}]"))
            if not report.ok:
                _say(as_flags(f"\n{name}[{layout}]\n{explain(report, partial(_rerun, invocation, cell))}"))
    return reports


def _conclude(invocation: Invocation, reports: list[CellReport]) -> int:
    cells = [report.to_dict() for report in reports]
    _say("\n".join(["", *grid.grid(cells), *map(as_flags, grid.footer(cells))]))
    for path in invocation.reports:
        try:
            write_report(path, cells, as_flags)
        except OSError as error:
            raise UsageError(f"cannot write the report {path}: {error.strerror}") from None
        _say(f"wrote {path}")
    for cell, name in zip(cells, grid.names(cells), strict=True):
        _say("\n".join(["", *[name] * (len(cells) > 1), *map(as_flags, costs.lines(cell))]))
    if not any(report.checked for report in reports):
        raise UsageError(f"nothing was checked: {api.why_skipped(reports[0])}")
    faults = [result.fault for report in reports for result in report.results.values() if result.fault]
    if any(fault.kind == "misuse" for fault in faults):
        return _MISUSED
    return _PASSED if all(report.ok for report in reports) else _FAILED


def _rerun(invocation: Invocation, cell: Cell, check: str) -> str:
    replaced = ("--ranks=", "--nproc", "--workers=", "--checks=", "--report=")
    flags = [flag for flag in invocation.flags if not flag.startswith(replaced)]
    usual = {"ranks": invocation.script.ranks, "workers": 0}
    layout = [f"--{name}={value}" for name, value in cell.layout.items() if value != usual[name]]
    return shlex.join(["dataorder", *layout, f"--checks={check}", *flags, *invocation.script.command])


def _width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stderr.isatty() else None


def _say(text: str) -> None:
    print(printable(text).encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)
