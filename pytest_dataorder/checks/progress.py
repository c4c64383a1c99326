"""The `progress` check: a script must load its newest checkpoint, and a kill during a save must leave it one.

It builds on the restarts of `sweep` and the torn saves of `torn`. A pass says how many steps a kill can cost.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from ..records.files import kinds, shown
from ..records.results import Result, failed, passed, total_evidence
from ..records.warnings import ProgressLost
from ..records.words import count, listed
from . import torn
from .base import Check
from .runs.copies import Copies, resumed_copies
from .runs.requests import Blocked
from .runs.restart import Restart
from .runs.trial import Needs, Trial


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
    for tear, copy in torn.half_written(torn.torn_runs(Copies(trial))).items():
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


def stale_restarts(restarts: Sequence[Restart]) -> Iterator[Result]:
    """Yields a failure for each restart that passed over a newer checkpoint. It is lazy, since each takes runs.

    We hide the checkpoint that the script chose and all older ones, and restart it. If it then resumes from a later
    step, it had chosen an old one. If it loads something else, that is hidden too.
    """
    for first in restarts:
        if not _may_be_stale(first):
            continue
        restart = first
        hidden = _entries(first) | _older_entries(first)
        while hidden != restart.checkpoint.hidden:
            restart = replace(restart, checkpoint=replace(first.checkpoint, hidden=hidden))
            hidden |= _entries(restart)
            if not restart.verdict.resume_position.loaded or restart.verdict.restarted.fault:
                break
            if restart.verdict.starts > first.verdict.starts and _is_no_worse(restart.result, first.result):
                yield _stale_failure(first, restart)
                break


def _may_be_stale(restart: Restart) -> bool:
    """Whether the script chose its own checkpoint, and there are newer files of every kind that it loaded."""
    position = restart.verdict.resume_position
    newer = [path for path, write in restart.checkpoint.files.items() if write.position > position.written_at]
    if not position.loaded:
        return False
    return kinds(write.path for write in position.loaded) <= kinds(newer) and not _was_named(restart)


def _stale_failure(first: Restart, later: Restart) -> Result:
    """Describes the failure of `first`, given the restart that resumed later once some files were hidden."""
    copy = first.checkpoint
    old = listed(shown(_entries(first)), 2)
    new = listed(shown(_entries(later)), 2)
    headline = f"after a kill {copy.cut}, the script loads {old} although {new} is there"
    old_step = copy.run_chain.steps_at(first.verdict.starts[0])
    new_step = copy.run_chain.steps_at(later.verdict.starts[0])
    lost = count(new_step - old_step, "step")
    details = f"with {listed(shown(later.checkpoint.hidden), 3)} out of the way, it goes on {lost} later"
    return failed("stale", headline, details, "pick the checkpoint by its number, not its name", cut=copy.cut)


def _is_no_worse(later: Result, earlier: Result) -> bool:
    """Whether the newer checkpoint resumes at least as well as the one that the script chose.

    A script is right to pass over an incomplete checkpoint. A failure that both restarts have is no sign of one.
    """
    return later.ok or bool(later.accepted_by) or (later.status == "failed" and later.symptom == earlier.symptom)


def _entries(restart: Restart) -> frozenset[str]:
    """Returns each file that a restart loaded, or the numbered folder that holds it."""
    return frozenset(_entry_of(write.path) for write in restart.verdict.resume_position.loaded)


def _older_entries(restart: Restart) -> set[str]:
    """Returns the files and folders like those that a restart loaded, which hold nothing newer than they do."""
    writes = restart.checkpoint.files.values()
    loaded_kinds = kinds(_entries(restart))
    alike = {entry for write in writes if kinds([entry := _entry_of(write.path)]) <= loaded_kinds}
    return alike - {
        _entry_of(write.path) for write in writes if write.position > restart.verdict.resume_position.written_at
    }


def _entry_of(path: str) -> str:
    """Returns the outermost folder with a number in its name on this path, or else the path itself."""
    numbered = re.match(r"\D*\d[^/]*", path)
    return numbered[0] if numbered else path


def _was_named(restart: Restart) -> bool:
    """Whether the restart's command named the checkpoint, so that the script did not choose it."""
    words = " ".join(restart.verdict.restarted.streams[0].facts.script.added)
    return any(entry.rpartition("/")[2] in words for entry in _entries(restart))
