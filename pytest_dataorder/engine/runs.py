"""Remembers the runs of a cell, so that each plan is carried out once."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..disk.journal import RunFolder
from ..model.history import History
from ..model.plan import Plan


@dataclass(frozen=True)
class Finished:
    plan: Plan
    history: History
    folder: RunFolder
    crowded: bool  # it ran beside others, or resumed from a run that did


# Carries out plans side by side. It also gets the runs so far, which hold the checkpoints.
Launch = Callable[[Sequence[Plan], Mapping[Plan, Finished]], Iterable[Finished]]


class OutOfBudget(Exception):
    pass


class CellRuns:
    def __init__(self, launch: Launch, finished: Mapping[Plan, Finished] | None = None) -> None:
        self._launch = launch
        self.finished = dict(finished or {})

    def run(self, plan: Plan) -> History:
        self.run_all([plan])
        return self.finished[plan].history

    def run_all(self, plans: Iterable[Plan]) -> None:
        needed = [plan for plan in dict.fromkeys(plans) if plan not in self.finished]
        for plan in needed:
            if plan.origin:
                self.run(plan.origin.run)
        if needed := [plan for plan in needed if plan not in self.finished]:
            self.finished.update({run.plan: run for run in self._launch(needed, self.finished)})

    def afresh(self) -> CellRuns:
        """Forgets the runs that went side by side."""
        return CellRuns(self._launch, {plan: run for plan, run in self.finished.items() if not run.crowded})

    def alone(self) -> CellRuns:
        """The same, and from now on runs go one at a time."""

        def one_by_one(plans: Sequence[Plan], finished: Mapping[Plan, Finished]) -> list[Finished]:
            return [run for plan in plans for run in self._launch([plan], finished)]

        return CellRuns(one_by_one, self.afresh().finished)

    def within(self, runs: int, seconds: float) -> CellRuns:
        """Runs that raise `OutOfBudget` once there have been this many more, or the time is up."""
        deadline, most = time.monotonic() + seconds, len(self.finished) + runs

        def if_affordable(plans: Sequence[Plan], finished: Mapping[Plan, Finished]) -> Iterable[Finished]:
            if len(finished) + len(plans) > most or time.monotonic() > deadline:
                raise OutOfBudget
            return self._launch(plans, finished)

        return CellRuns(if_affordable, self.finished)
