"""What the plugin raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .report import Report


class UsageError(ValueError):
    """The test, as it is written or configured, cannot be checked."""


class LaunchError(RuntimeError):
    """The machine let a run down. This says nothing about the loader."""


class Skip(Exception):
    """The factory skipped the test from inside a rank."""


class ResumeFailure(AssertionError):
    """A check failed or could not tell. `report` holds every result."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report
