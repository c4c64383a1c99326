"""Remembers the runs of a cell, so that each plan is carried out once."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..disk.journal import RunFolder
from ..records.history import History
from ..records.plan import Plan


@dataclass(frozen=True)
class Finished:
    plan: Plan
    history: History
    folder: RunFolder
    crowded: bool  # it ran beside others, or resumed from a run that did
    is_moved: bool = False  # a script's restart that went beside others, or one from what such a restart saved
    lacked_a_cache: bool = False  # it failed while the folder of a cache did not exist, and now that does


# Carries out one plan, or as many of several as can go side by side.
# It also gets the runs so far, which hold the checkpoints.
Launch = Callable[[Sequence[Plan], Mapping[Plan, Finished]], Iterable[Finished]]


class OutOfBudget(Exception):
    pass


class CellRuns:
    def __init__(self, launch: Launch, finished: Mapping[Plan, Finished] | None = None) -> None:
        self._launch = launch
        self.finished = dict(finished or {})
        self.ever_moved: set[Plan] = set()
        self._taken_back: set[Plan] = set()
        self._crashed_when_moved: dict[Plan, Finished] = {}

    def run(self, plan: Plan) -> History:
        self._run([plan])
        return self.finished[plan].history

    def has_run(self, plan: Plan) -> bool:
        return plan in self.finished

    def run_all(self, plans: Iterable[Plan]) -> None:
        self._run([plan for plan in dict.fromkeys(plans) if plan not in self._taken_back])

    def _run(self, plans: Sequence[Plan]) -> None:
        needed = [plan for plan in plans if plan not in self.finished]
        for plan in needed:
            if plan.origin:
                self.run(plan.origin.run)
        needed = [plan for plan in needed if plan not in self.finished]
        for run in self._launch(needed, self.finished) if needed else ():
            if run.is_moved:
                self.ever_moved.add(run.plan)
            if run.is_moved and run.history.fault:
                # The move may be the cause, so it runs in its own place when it is asked for.
                self._crashed_when_moved[run.plan] = run
                self._taken_back.add(run.plan)
            else:
                self.finished[run.plan] = run

    def with_crashes_that_did_not_recur(self) -> CellRuns | None:
        """These runs as they first went, if a moved restart crashed and its repeat in place did not."""
        crashes = {}
        for plan, crashed in self._crashed_when_moved.items():
            if plan in self.finished and not self.finished[plan].history.fault:
                crashes[plan] = crashed
        return CellRuns(self._launch, self.finished | crashes) if crashes else None

    def take_back(self, plans: Iterable[Plan | None]) -> bool:
        """Forgets those that were moved, so that they run in their own place when asked for. Whether any was."""
        moved = {plan for plan in plans if plan and plan in self.finished and self.finished[plan].is_moved}
        self.finished = {plan: run for plan, run in self.finished.items() if plan not in moved}
        self._taken_back |= moved
        return bool(moved)

    def adopt(self, other: CellRuns) -> None:
        """Where both have carried out a plan, the other's run counts from now on."""
        self.finished |= other.finished

    def afresh(self, forgetting: Collection[Plan] = ()) -> CellRuns:
        """Forgets these runs, and the crowded ones."""
        kept = {plan: run for plan, run in self.finished.items() if not run.crowded and plan not in forgetting}
        return CellRuns(self._launch, kept)

    def alone(self, forgetting: Collection[Plan] = ()) -> CellRuns:
        """The same, and from now on runs go one at a time."""

        def one_by_one(plans: Sequence[Plan], finished: Mapping[Plan, Finished]) -> Iterable[Finished]:
            return self._launch(plans, finished) if len(plans) == 1 else ()

        return CellRuns(one_by_one, self.afresh(forgetting).finished)

    def within(self, runs: int, seconds: float) -> CellRuns:
        """Runs that raise `OutOfBudget` once there have been this many more, or the time is up."""
        deadline, most = time.monotonic() + seconds, len(self.finished) + runs

        def if_affordable(plans: Sequence[Plan], finished: Mapping[Plan, Finished]) -> Iterable[Finished]:
            if len(finished) + len(plans) > most or time.monotonic() > deadline:
                raise OutOfBudget
            return self._launch(plans, finished)

        return CellRuns(if_affordable, self.finished)
