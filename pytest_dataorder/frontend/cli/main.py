"""The entry point of the `dataorder` command: has the engine verify each cell, and prints the verdicts."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import time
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
from ...report import story, terminal
from ...report.documents import write_report
from ...report.progress_bar import ProgressBar
from ...report.spelling import as_flags
from ...report.terminal import Layout, printable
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
        return _run(parse(sys.argv[1:] if words is None else words))
    except (UsageError, LaunchError, Skip) as error:
        print(printable(as_flags(f"dataorder: {error}")), file=sys.stderr)
        return _MISUSED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _run(invocation: Invocation) -> int:
    started = time.monotonic()
    layout = Layout(as_flags, terminal.width_of_stdout())
    session = Session(invocation.settings, show_output=_print if invocation.verbose else lambda text: None)
    if invocation.verbose:
        LOGGER.addHandler(logging.StreamHandler(sys.stdout))
        LOGGER.setLevel(logging.INFO)

    reports = []
    try:
        with closing(session):
            for cell in invocation.options.cells():
                reports.append(_verify(invocation, cell, session))
    except KeyboardInterrupt:
        _print_what_is_known(invocation, reports, session, layout)
        raise

    cells = [report.to_dict() for report in reports]
    _print(terminal.for_the_command(cells, layout))
    for path in invocation.reports:
        try:
            write_report(path, cells, as_flags)
        except OSError as error:
            raise UsageError(f"cannot write the report {path}: {error.strerror}") from None
        _print(f"Wrote {path}")
    if not any(report.checked for report in reports):
        raise UsageError(f"nothing was checked: {api.why_skipped(reports[0])}")
    _print(f"{story.result_line(cells)} in {time.monotonic() - started:,.0f} s")
    return _exit_status(reports)


def _verify(invocation: Invocation, cell: Cell, session: Session) -> CellReport:
    """Checks one cell, behind a progress bar."""
    name = invocation.script.name
    write = partial(print, end="", file=sys.stderr, flush=True)
    progress = ProgressBar(os.path.basename(name), write, _terminal_width, line_is_taken=False)

    def warn_at_once(text: str) -> None:
        progress.clear()
        write(f"{printable(as_flags(text))}\n\n")

    session.warn_at_once = warn_at_once
    if invocation.settings.debug is None and not invocation.verbose:
        session.show_progress = progress.show
    try:
        return _named(verify_cell(api.subject_of(invocation.script), cell, session, name), cell)
    finally:
        progress.clear()


def _named(report: CellReport, cell: Cell) -> CellReport:
    """Gives the report an id like that of a test. The command may have started more ranks than the cell asked for."""
    layout = replace(cell, ranks=report.ranks).id
    return replace(report, nodeid=f"{report.nodeid}::{os.path.basename(report.nodeid)}[{layout}]")


def _print_what_is_known(invocation: Invocation, reports: list[CellReport], session: Session, layout: Layout) -> None:
    """Prints the cells that were finished when Ctrl-C came, and what there is of the next one."""
    status = session.status
    unfinished = invocation.options.cells()[len(reports) :]
    if status.report and unfinished:
        reports = [*reports, _named(status.report, unfinished[0])]
        status = replace(status, unconfirmed={})
    _print("")
    if reports:
        _print(terminal.for_the_command([report.to_dict() for report in reports], layout) + "\n")
    if unfinished:
        _print(terminal.after_an_interrupt(status, layout))


def _exit_status(reports: list[CellReport]) -> int:
    errors = [result.fault for report in reports for result in report.results.values() if result.fault]
    if any(error.kind == "misuse" for error in errors):
        return _MISUSED
    return _PASSED if all(report.ok for report in reports) else _FAILED


def _terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stderr.isatty() else None


def _print(text: str) -> None:
    """Prints text, escaping control characters and whatever the encoding of stdout cannot represent."""
    encoding = sys.stdout.encoding
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
