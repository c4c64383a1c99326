"""Finds resumes that get to their position by reading the earlier batches again. They are correct, but slow.

`verdict.py` adds each restart's count to its result. `engine/warnings.py` then asks whether the counts of all restarts
grow with their position.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...records.history import History, Stream
from ...records.results import Evidence, Reread, Result
from ...records.warnings import ResumeRereads
from ..thresholds import REREAD


def with_count(result: Result, reference: History, starts: Sequence[int], restarted: History) -> Result:
    """Returns a restart's result with the number of batches that it read and threw away."""
    counts = list(map(_thrown_away, reference.streams, restarted.streams))
    result = result.with_evidence(Evidence(reread=sum(counts)))
    first = reference.streams[0]
    if result.status != "passed" or starts[0] >= len(first):
        return result
    _, step = first.locate(starts[0])
    return replace(result, rereads=frozenset([Reread(counts[0], starts[0], step)]))


def _thrown_away(reference: Stream, restarted: Stream) -> int:
    """What the uninterrupted run reads before it trains does not count, such as a look at one batch."""
    fresh = reference.facts.read_before_training
    resumed = restarted.facts.read_before_training
    if fresh is None or resumed is None or restarted.facts.replays:  # a replay is our doing, and not the job's
        return 0
    return max(0, resumed - fresh)


def warning_for(rereads: Iterable[Reread]) -> ResumeRereads | None:
    """Returns a warning if every restart within an epoch reads its way there, and a later one reads more."""
    within_an_epoch = [reread for reread in rereads if reread.step]
    if not within_an_epoch or any(reread.batches < int(REREAD * reread.step) for reread in within_an_epoch):
        return None
    longest = max(within_an_epoch, key=lambda reread: (reread.batches, -reread.position))
    has_grown = any(other.position < longest.position and other.batches < longest.batches for other in within_an_epoch)
    if not has_grown:
        return None
    latest = max(within_an_epoch, key=lambda reread: reread.position)
    is_per_epoch = latest.batches <= latest.step < latest.position
    return ResumeRereads(longest.batches, longest.position, is_per_epoch)
