"""The interface through which checks and sources have runs carried out. `engine/runs.py` implements it."""

from collections.abc import Iterable
from typing import Protocol

from ..records.history import History
from ..records.plan import Plan
from ..records.results import Result


class Runs(Protocol):
    """Carries out plans, each at most once."""

    def run(self, plan: Plan) -> History:
        """Returns the history of a plan. Unless the plan has already run, this starts its processes and waits."""

    def has_run(self, plan: Plan) -> bool:
        """Whether the plan has already run. This starts nothing."""

    def run_all(self, plans: Iterable[Plan]) -> None:
        """Runs plans ahead of time and side by side, as far as possible. It may leave some for `run` to start."""


class Blocked(Exception):
    """Raised when a run that a check needs is impossible or has failed. `result` becomes the check's result."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.headline)
        self.result = result
