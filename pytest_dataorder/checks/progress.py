"""A restart must find the newest checkpoint, and a kill during a save must leave one."""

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

    def remark(self, trial: Trial, result: Result) -> ProgressLost | None:
        with suppress(Blocked):
            restarts = resumed_copies(trial) if "sweep" in trial.options.wanted and result.plan else []
            torn = _destroyed(trial, restarts) if restarts and "torn" in trial.options.wanted else iter(())
            if found := next(stale_restarts(restarts), None) or next(torn, None):
                return ProgressLost(found.headline)
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _destroyed(trial: Trial, restarts: Sequence[Restart]) -> Iterator[Result]:
    """Only if the save has harmed what a restart read before. Otherwise it is enough to remove the new files."""
    for tear, copy in tears.half_written(tears.torn_lives(Copies(trial))).items():
        before = next((each for each in reversed(restarts) if each.checkpoint.offer < copy.offer), None)
        if before is None:
            continue
        read = kinds(before.verdict.restarted.streams[0].facts.files_read) or kinds(before.checkpoint.files)
        harmed = [path for path in tear.harmed if kinds([path]) <= read]
        if not harmed or read & kinds(harmed) <= kinds(tear.spared):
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
    last = restarts[-1]
    life, needed = last.checkpoint.life, kinds(write.path for write in last.verdict.resume_position.loaded)
    saves = {
        write.position for write in life.files.writes if write.size and (not needed or kinds([write.path]) & needed)
    }
    steps = [life.steps_at(at) for at in sorted({0, *saves, len(life.moments)})]
    return max(after - before for before, after in pairwise(steps))
