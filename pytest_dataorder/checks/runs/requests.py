"""How a check gets its runs without starting any.

A check reads the histories of the runs that have been made. If it reads one that has not, `RunsNeeded` ends its
judgement. The engine then makes that run and calls the check again from the start (`engine/schedule.py`). So a check is
written as if every run were there already. It must give the same answer for the same runs, and must not catch
`RunsNeeded`.
"""

from collections.abc import Iterable
from typing import Protocol

from ...records.history import History
from ...records.plan import Plan
from ...records.results import Result


class Runs(Protocol):
    """The runs of a cell so far. `engine/runs.py` implements it."""

    def history_of(self, plan: Plan) -> History:
        """Returns the history of a plan. Raises `RunsNeeded` if it has not run yet."""

    def ask_for(self, plans: Iterable[Plan], *, side_by_side: bool = True) -> None:
        """Raises `RunsNeeded` for all of these plans that have not run yet, so that they can be made in one round.

        It saves time and changes no verdict. Once one of them `is_stuck`, the others are no longer asked for.
        """


class RunsNeeded(Exception):
    """Asks the engine for runs."""

    def __init__(self, plans: Iterable[Plan], *, side_by_side: bool = False) -> None:
        super().__init__()
        self.plans = list(dict.fromkeys(plans))
        self.side_by_side = side_by_side


class Blocked(Exception):
    """Raised when a run that a check needs is impossible or has failed. `result` becomes the check's result."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.headline)
        self.result = result


def is_stuck(history: History) -> bool:
    """Whether a run hung, or hit a limit of ours or of the machine. Further runs like it would only waste time."""
    return history.fault is not None and history.fault.kind in ("hang", "misuse", "disk-full", "limit", "sandbox")
