"""How far the check of a cell has got. The engine keeps this up to date.

The front ends draw a progress bar from it, and after Ctrl-C they print what it knows.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..records.report import CellReport
from ..records.results import Result


@dataclass
class Status:
    phase: str = "running the job once"
    runs_done: int = 0
    runs_expected: int = 0  # in all, as far as we can tell; 0 until the first run has shown what the job is
    unconfirmed: dict[str, Result] = field(default_factory=dict)  # by check; these may still change
    report: CellReport | None = None  # the verdicts, once only the search for causes is left
    has_started_over: bool = False  # because files that the runs shared may have changed a verdict

    def begin(self, phase: str, expected_runs: int) -> None:
        self.phase = phase
        self.runs_expected = self.runs_done + expected_runs

    def expect(self, further_runs: int) -> None:
        """Raises the estimate if the runs that are about to start go past it."""
        if self.runs_expected:
            self.runs_expected = max(self.runs_expected, self.runs_done + further_runs)
