"""Prints the "dataorder" section at the end of a pytest session, and writes the report files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .flags import Flags

_MOST_PASSING_ROWS = 40


class Summary:
    """A pytest plugin that collects the cell results from the test reports, and presents them at the end.

    Under xdist it is registered only in the controller, which receives the reports of all workers.
    """

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._cells: list[dict[str, Any]] = []
        self._messages: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        xfailed = report.skipped and hasattr(report, "wasxfail")
        self._cells += [{**cell, "xfailed": xfailed} for cell in getattr(report, "dataorder_cells", ())]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.pluginmanager.has_plugin("dsession"):  # xdist delivers results in no fixed order.
            self._cells.sort(key=lambda cell: cell["nodeid"])
        if self._flags.settings.update_lock and not any("lock" in cell["results"] for cell in self._cells):
            self._messages.append('No lock was written. A test asks for one with checks=["default", "lock"]')
        if self._flags.reports and not session.config.getoption("collectonly"):
            self._write_reports(session)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if not self._cells and not self._messages:
            return
        from ...report import terminal

        terminalreporter.section("dataorder")
        shown = self._cells
        if len(shown) > _MOST_PASSING_ROWS and config.get_verbosity() < 1:
            shown = [cell for cell in shown if _needs_attention(cell)]
            self._messages.insert(0, f"{len(self._cells) - len(shown)} tests that passed are left out. -v lists them.")
        if self._cells:
            layout = terminal.Layout(width=terminal.width_of_stdout())
            terminalreporter.line(terminal.for_pytests_summary(self._cells, shown, layout))
        if self._cells and self._messages:
            terminalreporter.line("")
        for line in self._messages:
            terminalreporter.line(terminal.printable(line))

    def _write_reports(self, session: pytest.Session) -> None:
        from ...report.documents import write_report

        for path in self._flags.reports:
            try:
                write_report(path, self._cells)
                self._messages.append(f"Wrote {path}")
            except OSError as error:
                self._messages.append(f"ERROR: cannot write the report {path}: {error.strerror}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR


def _needs_attention(cell: dict[str, Any]) -> bool:
    """True if any check of the cell failed, is a known failure, or was inconclusive."""
    return any(result["status"] not in ("passed", "skipped") for result in cell["results"].values())
