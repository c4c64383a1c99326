"""The second phase: collects the runs that the checks ask for, and decides which to make next.

Some runs depend on others. For example, a second restart needs the checkpoint that a first restart saves. So the work
goes in rounds. Each check that has no result yet is judged, and either gives one or raises `RunsNeeded`. Then the runs
are executed, and the next round begins.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from ..checks.runs.requests import RunsNeeded
from .runs import CellRuns

T = TypeVar("T")


def schedule(requests: Sequence[RunsNeeded]) -> RunsNeeded:
    """Returns the runs to make next, out of those that the checks have asked for in one round.

    Runs that go alone come first, because their checks may then ask for more that can go beside the others.
    """
    together = dict.fromkeys(plan for request in requests if request.side_by_side for plan in request.plans)
    alone = [plan for request in requests for plan in request.plans if plan not in together]
    if alone:
        return RunsNeeded(alone)
    return RunsNeeded(together, side_by_side=True)


def in_rounds(questions: Mapping[str, Callable[[], T]], runs: CellRuns, answers: dict[str, T]) -> dict[str, T]:
    """Calls each function until it returns, and in between executes the runs that they ask of `runs`.

    `answers` is filled as they come, so the caller has those that were known by the time of an interrupt.
    """
    while True:
        requests = []
        for name, question in questions.items():
            if name in answers:
                continue
            try:
                answers[name] = question()
            except RunsNeeded as request:
                requests.append(request.with_traceback(None))
        if not requests:
            return {name: answers[name] for name in questions}
        runs.execute(schedule(requests))


def answer(question: Callable[[], T], runs: CellRuns) -> T:
    """Like `in_rounds`, for a single function."""
    return in_rounds({"": question}, runs, {})[""]
