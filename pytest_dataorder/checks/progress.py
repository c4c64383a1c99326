"""The `progress` check: a script must load its newest checkpoint, and a kill during a save must leave it one.

It builds on the restarts of `sweep` and the torn saves of `torn`. A pass says how many steps a kill can cost.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from ..compare.scripts.files import kinds, shown
from ..planning.restart import Restart
from ..planning.runs import Blocked
from ..planning.sources import tears
from ..planning.sources.copies import Copies, resumed_copies
from ..planning.sources.stale import stale_restarts
from ..planning.trial import Needs, Trial
from ..records.results import Result, failed, passed, total_evidence
from ..records.warnings import ProgressLost
from ..records.words import count, listed
from .base import Check


class Progress(Check):
    name = "progress"
    needs_whole_restarts = True
    announces_pass = True
    needs = Needs(restarts=True)

    def judge(self, trial: Trial) -> Result:
        restarts = resumed_copies(trial)
        failure = next(stale_restarts(restarts), None) or next(_destroyed(trial, restarts), None)
        result = failure or passed(f"a kill costs at most {count(_longest_gap(restarts), 'step')}")
        return result.with_evidence(total_evidence(restart.result for restart in restarts))

    def warning_if_not_selected(self, trial: Trial, result: Result) -> ProgressLost | None:
        with suppress(Blocked):
            restarts = resumed_copies(trial) if "sweep" in trial.options.wanted and result.plan else []
            failure = next(stale_restarts(restarts), None)
            if not failure and restarts and "torn" in trial.options.wanted:
                failure = next(_destroyed(trial, restarts), None)
            if failure:
                return ProgressLost(failure.headline)
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _destroyed(trial: Trial, restarts: Sequence[Restart]) -> Iterator[Result]:
    """Yields a failure for each torn save that leaves the script without a checkpoint. It restarts lazily.

    A torn save counts only if it harmed files that an earlier restart read. Otherwise the user can recover by removing
    the new files.
    """
    for tear, copy in tears.half_written(tears.torn_runs(Copies(trial))).items():
        previous = next((restart for restart in reversed(restarts) if restart.checkpoint.offer < copy.offer), None)
        if previous is None:
            continue
        kinds_read = kinds(previous.verdict.restarted.streams[0].facts.files_read) or kinds(previous.checkpoint.files)
        harmed = [path for path in tear.harmed if kinds([path]) <= kinds_read]
        if not harmed or kinds_read & kinds(harmed) <= kinds(tear.spared):
            continue
        verdict = Restart(trial, copy).verdict
        if verdict.is_refused or not verdict.resume_position.places or verdict.starts[0] == 0:
            names = listed(shown(harmed), 3)
            outcome = "cannot start" if verdict.is_refused else "finds no checkpoint"
            yield failed(
                "destroyed",
                f"a kill during the save {copy.cut} destroys {names}, and the script then {outcome}",
                *tear.describe(),
                "write the new checkpoint under another name, and remove or replace the old one only after that",
                cut=copy.cut,
            )


def _longest_gap(restarts: Sequence[Restart]) -> int:
    """Returns the most steps that the script goes without writing a file of the kind that a restart loads."""
    last = restarts[-1]
    life = last.checkpoint.run_chain
    needed = kinds(write.path for write in last.verdict.resume_position.loaded)
    saves = set()
    for write in life.files.writes:
        if write.size and (not needed or kinds([write.path]) & needed):
            saves.add(write.position)
    steps = [life.steps_at(position) for position in sorted({0, *saves, len(life.moments)})]
    return max(after - before for before, after in pairwise(steps))
