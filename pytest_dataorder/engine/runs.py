"""Remembers the runs of a cell, so that each plan is executed once however many checks ask for it.

`confirm.py` and `diagnose.py` need variants that forget some runs, run one at a time, or have a budget. Each is a new
`CellRuns`, which starts with the runs of the old one.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..checks.runs.requests import RunsNeeded, is_stuck
from ..disk.journal import RunFolder
from ..records.history import History
from ..records.plan import Plan


@dataclass(frozen=True)
class Finished:
    """A run that has ended, and the circumstances that may have affected it."""

    plan: Plan
    history: History
    folder: RunFolder
    crowded: bool  # it ran beside other runs without being moved, or resumed from a run that did
    is_moved: bool = False  # it is a script's restart in another folder (`homes.py`), or resumed from such a one
    # It ran in conditions that we have mended since: a cache's folder was missing, or a library was imported too early.
    is_outdated: bool = False


# Executes one plan, or as many of several plans as can go side by side.
# It also gets the runs so far, since they hold the checkpoints.
Launch = Callable[[Sequence[Plan], Mapping[Plan, Finished]], Iterable[Finished]]


class OutOfBudget(Exception):
    """The search for causes has used up its runs or its time."""


class CellRuns:
    """Checks only read from this, through `history_of` and `ask_for`. The engine calls `execute`."""

    def __init__(self, launch: Launch, finished: Mapping[Plan, Finished] | None = None) -> None:
        self._launch = launch
        self.finished = dict(finished or {})
        self.ever_moved: set[Plan] = set()
        self._to_run_in_place: set[Plan] = set()  # these are never again run beside others
        self._crashed_when_moved: dict[Plan, Finished] = {}
        self._is_one_at_a_time = False

    def history_of(self, plan: Plan) -> History:
        if plan not in self.finished:
            raise RunsNeeded([plan])
        return self.finished[plan].history

    def ask_for(self, plans: Iterable[Plan], *, side_by_side: bool = True) -> None:
        missing = []
        for plan in plans:
            if plan not in self.finished:
                missing.append(plan)
            elif is_stuck(self.finished[plan].history):
                return
        if missing:
            raise RunsNeeded(missing, side_by_side=side_by_side)

    def execute(self, request: RunsNeeded) -> None:
        """Makes the runs side by side if they may and can go so. The rest take turns, until one is stuck."""
        if request.side_by_side and not self._is_one_at_a_time:
            self._execute([plan for plan in request.plans if plan not in self._to_run_in_place])
        for plan in request.plans:
            self._execute([plan])
            if is_stuck(self.finished[plan].history):
                break

    def _execute(self, plans: Sequence[Plan]) -> None:
        for plan in plans:
            if plan.origin and plan not in self.finished:
                self._execute([plan.origin.run])  # which saves its checkpoint
        needed = [plan for plan in plans if plan not in self.finished]
        if not needed:
            return
        for run in self._launch(needed, self.finished):
            if run.is_moved:
                self.ever_moved.add(run.plan)
            if run.is_moved and run.history.fault and len(needed) > 1:
                # The move may be the cause, so this run does not count until it has crashed in place too.
                self._crashed_when_moved[run.plan] = run
                self._to_run_in_place.add(run.plan)
            else:
                self.finished[run.plan] = run

    def with_crashes_that_did_not_recur(self) -> CellRuns | None:
        """These runs as they first went, if a moved restart crashed and its repeat in place did not."""
        crashes = {}
        for plan, crashed in self._crashed_when_moved.items():
            if plan in self.finished and not self.finished[plan].history.fault:
                crashes[plan] = crashed
        if not crashes:
            return None
        return CellRuns(self._launch, self.finished | crashes)

    def take_back(self, plans: Iterable[Plan]) -> None:
        """Forgets those of these runs that were moved, so that they run in their own folder when they are asked for."""
        moved = {plan for plan in plans if plan in self.finished and self.finished[plan].is_moved}
        self.finished = {plan: run for plan, run in self.finished.items() if plan not in moved}
        self._to_run_in_place |= moved

    def adopt(self, other: CellRuns) -> None:
        """Where both have executed a plan, the other's run counts from now on."""
        self.finished |= other.finished

    def afresh(self, forgetting: Collection[Plan] = ()) -> CellRuns:
        """A variant without these runs, and without the crowded ones."""
        kept = {plan: run for plan, run in self.finished.items() if not run.crowded and plan not in forgetting}
        return CellRuns(self._launch, kept)

    def alone(self, forgetting: Collection[Plan] = ()) -> CellRuns:
        """A variant like `afresh`, in which further runs go one at a time."""
        alone = self.afresh(forgetting)
        alone._is_one_at_a_time = True
        return alone

    def within(self, runs: int, seconds: float) -> CellRuns:
        """A variant that raises `OutOfBudget` once it has made this many more runs, or the time is up."""
        deadline = time.monotonic() + seconds
        most = len(self.finished) + runs

        def if_affordable(plans: Sequence[Plan], finished: Mapping[Plan, Finished]) -> Iterable[Finished]:
            if len(finished) + len(plans) > most or time.monotonic() > deadline:
                raise OutOfBudget
            return self._launch(plans, finished)

        limited = CellRuns(if_affordable, self.finished)
        limited._is_one_at_a_time = self._is_one_at_a_time
        return limited
