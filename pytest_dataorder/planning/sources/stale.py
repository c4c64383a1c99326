"""Finds restarts in which a script loads an old checkpoint although a newer one is there.

The `progress` check reports them, and `twice` uses them to explain why it got no second restart.
"""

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
    """Yields a failure for each restart that passed over a newer checkpoint. It is lazy, since each takes runs.

    We hide the checkpoint that the script chose, and restart it. If it then resumes from a later step, it had chosen
    an old one.
    """
    for first in restarts:
        if not _may_be_stale(first):
            continue
        restart = first
        for _ in range(MOST_HIDDEN):
            hidden = restart.checkpoint.hidden | _entries(restart)
            restart = replace(restart, checkpoint=replace(first.checkpoint, hidden=hidden))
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
    matches = (re.match(r"[^\d]*\d[^/]*|.*", write.path) for write in restart.verdict.resume_position.loaded)
    return frozenset(match[0] for match in matches if match)


def _was_named(restart: Restart) -> bool:
    """Whether the restart's command named the checkpoint, so that the script did not choose it."""
    words = " ".join(restart.verdict.restarted.streams[0].facts.script.added)
    return any(entry.rpartition("/")[2] in words for entry in _entries(restart))
