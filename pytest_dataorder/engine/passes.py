"""Finds which of a script's backward passes do not train, and which make one batch together.

The discovery run counts every backward pass as a batch. `engine/discover.py` applies `idle` and `joining` to it, and
later runs count their batches by the answers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..records.history import History, Stream
from ..records.training import StepRecord


def idle(history: History) -> frozenset[str]:
    """Returns the places whose gradients are always thrown away, as for a saliency map or an adversarial attack."""
    applied, undone = set[str](), set[str]()
    for stream in history.streams:
        waiting: list[str] = []
        has_updated = False
        for moment, after in pairwise(stream.facts.script.moments):
            waiting.append(moment.place)
            if after.optimizer_steps > moment.optimizer_steps or after.weights_digest != moment.weights_digest:
                has_updated = True
                applied.update(waiting)
                waiting.clear()
            elif after.undid_the_last:
                if has_updated:  # before any update, it may be a warm-up
                    undone.update(waiting)
                waiting.clear()
    return frozenset(undone - applied)


def joining(history: History) -> frozenset[str]:
    """Returns the kinds of pass that belong to the batch before them, as a GAN's passes over its fakes do."""
    kinds = frozenset[str]().union(*map(_joining, history.streams))
    starts = [list(_starts(stream, kinds)) for stream in history.streams]
    script = history.streams[0].facts.script
    saves = {write.position for write in script.writes if write.binary and not write.appended}
    boundaries = {*starts[0], len(history.streams[0])}
    # We could not tell where a restart resumes if its checkpoint was saved in the middle of a batch.
    saves_inside_a_batch = not saves <= boundaries and script.saves_in_step
    ranks_disagree = len(set(map(len, starts))) > 1
    if saves_inside_a_batch or ranks_disagree:
        return frozenset()
    return kinds


def _joining(stream: Stream) -> frozenset[str]:
    """Returns one rank's joining kinds, provided that each resulting batch has exactly one pass with new data."""
    moments = stream.facts.script.moments
    new = _with_new_data(stream)
    if len(new) < 2:
        return frozenset()
    opening = {moments[at].kind for at in new} if new[0] == 0 else {moments[0].kind}
    kinds = frozenset(moment.kind for moment in moments) - opening
    spans = list(pairwise([*_starts(stream, kinds), len(moments)]))
    has_one_each = len(spans) == len(new) and all(
        start <= at < end for (start, end), at in zip(spans, new, strict=True)
    )
    return kinds if has_one_each else frozenset()


def _with_new_data(stream: Stream) -> list[int]:
    """Returns the positions of the passes that take new data. If there is a loader, only its batches are data."""
    moments: list[StepRecord] = stream.facts.script.moments
    if fetched := [at for at, moment in enumerate(moments) if moment.freshness == "fetched"]:
        return fetched
    versions = defaultdict[str, set[int]](set)
    for moment, digest in zip(moments, stream.digests, strict=True):
        versions[moment.kind].add(digest)
    return [at for at, moment in enumerate(moments) if moment.freshness == "own" and len(versions[moment.kind]) > 1]


def _starts(stream: Stream, joining: frozenset[str]) -> Iterator[int]:
    """Yields the positions of the passes that begin a batch."""
    return (at for at, moment in enumerate(stream.facts.script.moments) if not at or moment.kind not in joining)
