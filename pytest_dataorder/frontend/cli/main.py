"""The entry point of the `dataorder` command: has the engine verify each cell, and prints the verdicts."""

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
from ...report.spelling import as_flags
from ...report.terminal import Progress, explain, printable
from .. import api
from .arguments import Invocation, parse

# The exit statuses of the command.
_PASSED = 0
_FAILED = 1
_MISUSED = 2
_INTERRUPTED = 130


def main(words: Sequence[str] | None = None) -> int:
    """Runs the command with the given arguments, or else those in `sys.argv`, and returns its exit status."""
    try:
        invocation = parse(sys.argv[1:] if words is None else words)
        return _conclude(invocation, _verify(invocation))
    except (UsageError, LaunchError, Skip) as error:
        print(printable(as_flags(f"dataorder: {error}")), file=sys.stderr)
        return _MISUSED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _verify(invocation: Invocation) -> list[CellReport]:
    """Verifies every cell, and prints each failure as soon as it is known."""
    subject = api.subject_of(invocation.script)
    name = invocation.script.name
    reports = []
    if invocation.verbose:
        LOGGER.addHandler(logging.StreamHandler(sys.stdout))
        LOGGER.setLevel(logging.INFO)
    show_output = _print if invocation.verbose else lambda text: None
    with closing(Session(invocation.settings, show_output=show_output)) as session:
        for cell in invocation.options.cells():
            write_progress = partial(print, end="", file=sys.stderr, flush=True)
            progress = Progress(f"{name}[{cell.id}]", write_progress, _terminal_width)
            if invocation.settings.debug is None:
                session.progress = progress.show
            try:
                report = verify_cell(subject, cell, session, name)
            finally:
                progress.clear()
            layout = replace(cell, ranks=report.ranks).id  # The command may have started its own ranks.
            reports.append(replace(report, nodeid=f"{name}::{os.path.basename(name)}[{layout}]"))
            if not report.ok:
                explanation = explain(report, partial(_rerun_command, invocation, cell))
                _print(as_flags(f"\n{name}[{layout}]\n{explanation}"))
    return reports


def _conclude(invocation: Invocation, reports: list[CellReport]) -> int:
    """Prints the summary, writes the report files, and returns the exit status."""
    cells = [report.to_dict() for report in reports]
    _print("\n".join(["", *grid.grid(cells), *map(as_flags, grid.footer(cells))]))
    for path in invocation.reports:
        try:
            write_report(path, cells, as_flags)
        except OSError as error:
            raise UsageError(f"cannot write the report {path}: {error.strerror}") from None
        _print(f"wrote {path}")
    for cell, name in zip(cells, grid.names(cells), strict=True):
        heading = [name] if len(cells) > 1 else []
        _print("\n".join(["", *heading, *map(as_flags, costs.lines(cell))]))
    if not any(report.checked for report in reports):
        raise UsageError(f"nothing was checked: {api.why_skipped(reports[0])}")
    faults = [result.fault for report in reports for result in report.results.values() if result.fault]
    if any(fault.kind == "misuse" for fault in faults):
        return _MISUSED
    return _PASSED if all(report.ok for report in reports) else _FAILED


def _rerun_command(invocation: Invocation, cell: Cell, check: str) -> str:
    """Returns the shell command that runs just this check on just this cell."""
    replaced = ("--ranks=", "--nproc", "--workers=", "--checks=", "--report=")
    flags = [flag for flag in invocation.flags if not flag.startswith(replaced)]
    defaults = {"ranks": invocation.script.ranks, "workers": 0}
    layout = [f"--{name}={value}" for name, value in cell.layout.items() if value != defaults[name]]
    return shlex.join(["dataorder", *layout, f"--checks={check}", *flags, *invocation.script.command])


def _terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stderr.isatty() else None


def _print(text: str) -> None:
    """Prints text, escaping control characters and whatever the encoding of stdout cannot represent."""
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
