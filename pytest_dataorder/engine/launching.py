"""Finds out how a job has to be started. Each answer takes a try, which ends before anything is trained."""

from __future__ import annotations

from ..disk.journal import TORCH_BELOW, TRAINS_ALONE
from ..model.training import Launching
from .runs import Finished


def next_try(launching: Launching, run: Finished) -> Launching | None:
    """None if that run stands."""
    stream, folder = run.history.streams[0], run.folder
    if needed := stream.facts.script.needs:
        return needed
    if run.lacked_a_cache:
        return launching
    if launching.way == "untried" and not len(stream) and folder.marks(TORCH_BELOW):
        return launching._replace(way="suspected")
    if launching.way == "suspected" and folder.marks(TRAINS_ALONE):
        return launching._replace(way="in our ranks")
    return None
