"""What a check may ask of the engine."""

from collections.abc import Iterable
from typing import Protocol

from ..records.history import History
from ..records.plan import Plan
from ..records.results import Result


class Runs(Protocol):
    """Carries out plans, each at most once."""

    def run(self, plan: Plan) -> History: ...

    def has_run(self, plan: Plan) -> bool: ...

    def run_all(self, plans: Iterable[Plan]) -> None:
        """Ahead of time and side by side, as far as that can be done."""


class Blocked(Exception):
    """A run that a check needs cannot be had. `result` says why, and becomes the check's result."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.headline)
        self.result = result
