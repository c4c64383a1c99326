"""A restart must find the newest checkpoint, and a kill during a save must leave one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from ..compare.scripts.files import kinds
from ..model.results import Result, failed, passed
from ..model.words import count, listed
from ..planning.restart import Restart
from ..planning.runs import Blocked
from ..planning.sources import tears
from ..planning.sources.copies import Copies, resumed_copies
from ..planning.thresholds import MOST_HIDDEN
from ..planning.trial import Needs, Trial
from .base import Check


class Progress(Check):
    name = "progress"
    announces_pass = True
    needs = Needs(restarts=True)

    def judge(self, trial: Trial) -> Result:
        restarts = resumed_copies(trial)
        failure = next(stale_restarts(restarts), None) or next(_destroyed(trial, restarts), None)
        return failure or passed(f"a kill costs at most {count(_longest_gap(restarts), 'step')}")

    def remark(self, trial: Trial, result: Result) -> str | None:
        with suppress(Blocked):
            restarts = resumed_copies(trial) if "sweep" in trial.options.wanted and result.plan else []
            torn = _destroyed(trial, restarts) if restarts and "torn" in trial.options.wanted else iter(())
            if found := next(stale_restarts(restarts), None) or next(torn, None):
                return f'{found.headline}; checks=["default", "progress"] says more, skip="progress" less'
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def stale_restarts(restarts: Sequence[Restart]) -> Iterator[Result]:
    """It is shown by hiding what the restart loaded, until it loads something later."""
    for first in restarts:
        loaded, copy, restart = first.verdict.standing.loaded, first.checkpoint, first
        newer = [path for path, write in copy.files.items() if write.position > first.verdict.standing.written_at]
        if not loaded or not kinds(write.path for write in loaded) <= kinds(newer) or _was_named(first):
            continue
        for _ in range(MOST_HIDDEN):
            hidden = restart.checkpoint.hidden | _entries(restart)
            restart = replace(restart, checkpoint=replace(copy, hidden=hidden))
            if not restart.verdict.standing.loaded or restart.verdict.restarted.fault:
                break
            if restart.verdict.starts > first.verdict.starts and _is_no_worse(restart.result, first.result):
                old, new = (listed(_shown(_entries(each)), 2) for each in (first, restart))
                headline = f"after a kill {copy.cut}, the script loads {old} although {new} is there"
                lost = count(_steps(first, restart.verdict.starts[0]) - _steps(first, first.verdict.starts[0]), "step")
                details = f"with {listed(_shown(hidden), 3)} out of the way, it goes on {lost} later"
                yield failed(
                    "stale", headline, details, "pick the checkpoint by its number, not its name", cut=copy.cut
                )
                break


def _is_no_worse(later: Result, earlier: Result) -> bool:
    """A script is right to pass over a checkpoint that is not whole. What ails every restart says nothing of that."""
    return later.ok or bool(later.accepted_by) or (later.status == "failed" and later.symptom == earlier.symptom)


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
        if verdict.is_refused or not verdict.standing.places or verdict.starts[0] == 0:
            names = listed(_shown(harmed), 3)
            outcome = "cannot start" if verdict.is_refused else "finds no checkpoint"
            yield failed(
                "destroyed",
                f"a kill during the save {copy.cut} destroys {names}, and the script then {outcome}",
                *tear.describe(),
                "write the new checkpoint under another name, and remove or replace the old one only after that",
                cut=copy.cut,
            )


def _entries(restart: Restart) -> frozenset[str]:
    """Each file that it loaded, or the numbered folder that holds it."""
    found = (re.match(r"[^\d]*\d[^/]*|.*", write.path) for write in restart.verdict.standing.loaded)
    return frozenset(match[0] for match in found if match)


def _was_named(restart: Restart) -> bool:
    words = " ".join(restart.verdict.restarted.streams[0].facts.script.added)
    return any(entry.rpartition("/")[2] in words for entry in _entries(restart))


def _longest_gap(restarts: Sequence[Restart]) -> int:
    last = restarts[-1]
    life, needed = last.checkpoint.life, kinds(write.path for write in last.verdict.standing.loaded)
    saves = {
        write.position for write in life.files.writes if write.size and (not needed or kinds([write.path]) & needed)
    }
    steps = [_steps(last, at) for at in sorted({0, *saves, len(life.moments)})]
    return max(after - before for before, after in pairwise(steps))


def _steps(restart: Restart, position: int) -> int:
    """A script that uses no optimizer has a step for each batch."""
    moments = restart.checkpoint.life.moments
    if not moments[-1].optimizer_steps:
        return position
    return moments[position].optimizer_steps if position < len(moments) else moments[-1].optimizer_steps + 1


def _shown(paths: frozenset[str] | list[str]) -> list[str]:
    return sorted(path.partition("/")[2] for path in paths)
