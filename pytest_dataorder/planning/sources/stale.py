"""Restarts of a script that pass over a newer checkpoint."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...compare.scripts.files import kinds, shown
from ...records.results import Result, failed
from ...records.words import count, listed
from ..restart import Restart
from ..thresholds import MOST_HIDDEN


def stale_restarts(restarts: Sequence[Restart]) -> Iterator[Result]:
    """It is shown by hiding what the restart loaded, until it loads something later."""
    for first in restarts:
        loaded, copy, restart = first.verdict.resume_position.loaded, first.checkpoint, first
        newer = [
            path for path, write in copy.files.items() if write.position > first.verdict.resume_position.written_at
        ]
        if not loaded or not kinds(write.path for write in loaded) <= kinds(newer) or _was_named(first):
            continue
        for _ in range(MOST_HIDDEN):
            hidden = restart.checkpoint.hidden | _entries(restart)
            restart = replace(restart, checkpoint=replace(copy, hidden=hidden))
            if not restart.verdict.resume_position.loaded or restart.verdict.restarted.fault:
                break
            if restart.verdict.starts > first.verdict.starts and _is_no_worse(restart.result, first.result):
                old, new = (listed(shown(_entries(each)), 2) for each in (first, restart))
                headline = f"after a kill {copy.cut}, the script loads {old} although {new} is there"
                early, late = (copy.life.steps_at(each.verdict.starts[0]) for each in (first, restart))
                lost = count(late - early, "step")
                details = f"with {listed(shown(hidden), 3)} out of the way, it goes on {lost} later"
                yield failed(
                    "stale", headline, details, "pick the checkpoint by its number, not its name", cut=copy.cut
                )
                break


def _is_no_worse(later: Result, earlier: Result) -> bool:
    """A script is right to pass over a checkpoint that is not whole. What ails every restart says nothing of that."""
    return later.ok or bool(later.accepted_by) or (later.status == "failed" and later.symptom == earlier.symptom)


def _entries(restart: Restart) -> frozenset[str]:
    """Each file that it loaded, or the numbered folder that holds it."""
    found = (re.match(r"[^\d]*\d[^/]*|.*", write.path) for write in restart.verdict.resume_position.loaded)
    return frozenset(match[0] for match in found if match)


def _was_named(restart: Restart) -> bool:
    words = " ".join(restart.verdict.restarted.streams[0].facts.script.added)
    return any(entry.rpartition("/")[2] in words for entry in _entries(restart))
