"""The kinds of checkpoint that the default checks resume from, and the offer at which each is saved.

`trial.py` uses this to choose where the uninterrupted run saves. Nothing here starts a run.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from contextlib import suppress
from enum import Enum

from ..compare.cuts import offers_at
from ..records.history import Cut, Stream
from ..records.results import inconclusive, skipped
from .runs import Blocked

_OR_SKIP = "if the job never saves there, name this check in skip="


class Point(Enum):
    """A kind of place at which to save. The first four values are the names of their checks."""

    MID_EPOCH_0 = "mid-epoch-0"
    MID_EPOCH_N = "mid-epoch-n"
    LAST_BATCH = "last-batch"
    EPOCH_END = "epoch-end"
    EPOCH_0_END = "the end of epoch 0"  # replaces MID_EPOCH_N in a job that saves only between epochs

    def offer_in(self, stream: Stream) -> int:
        """Returns the number of the offer that fits this point best. Raises `Blocked` if none does."""
        if self is Point.LAST_BATCH:
            return _offers_after_epoch(stream, 1)[0]
        if self is Point.EPOCH_END:
            return _offers_after_epoch(stream, 1)[-1]
        if self is Point.EPOCH_0_END:
            return _offers_after_epoch(stream, 0)[-1]
        is_later = self is Point.MID_EPOCH_N
        if len(stream.epochs) == 1:
            quarters = 3 if is_later else 1
            return _nearest(stream, 0, max(1, quarters * len(stream) // 4))
        return _middle_of(stream, 1 if is_later else 0)


POINTS = (Point.MID_EPOCH_N, Point.MID_EPOCH_0, Point.EPOCH_END, Point.LAST_BATCH)  # most informative first


def point_of(stream: Stream, cut: Cut) -> Point | None:
    """Returns the kind of place that a cut is at, or None before the first batch."""
    if not cut.step:
        return Point.EPOCH_END if cut.epoch else None
    if cut.step == len(stream.epochs[cut.epoch]):
        return Point.LAST_BATCH
    return Point.MID_EPOCH_N if cut.epoch else Point.MID_EPOCH_0


def offer_in_a_later_epoch(stream: Stream, offer: int) -> int | None:
    """Returns an offer at which a run that resumed from `offer` can save again, or None.

    The best is in the middle of the epoch after the one that it resumes into. The next best is at the end of that later
    epoch, and then at the end of the one that it resumes into.
    """
    epoch = stream.locate(stream.position_of(offer))[0]
    if epoch + 1 >= len(stream.epochs):
        return None
    with suppress(Blocked):
        return _middle_of(stream, epoch + 1)
    ends = [offers_at(stream, span.stop) for span in stream.epochs[epoch : min(epoch + 2, len(stream.epochs) - 1)]]
    return next((offers[-1] for offers in reversed(ends) if offers), None)


def _middle_of(stream: Stream, epoch: int) -> int:
    """Returns the offer nearest to an odd step in the middle of an epoch."""
    return _nearest(stream, epoch, (len(stream.epochs[epoch]) // 2) | 1)


def _nearest(stream: Stream, epoch: int, step: int) -> int:
    """Returns the offer inside an epoch that is nearest to `step`, preferring those where the job itself saves."""
    span = stream.epochs[epoch]
    inside = range(bisect_right(stream.offers, span.start) + 1, bisect_left(stream.offers, span.stop) + 1)
    if not inside:
        advice = f"call job.checkpoint between two of its batches; {_OR_SKIP}"
        raise Blocked(inconclusive(f"no checkpoint is offered inside epoch {epoch}", advice))
    usual = sorted(offer for offer in stream.facts.usual_offers if offer in inside)
    return min(usual or inside, key=lambda offer: abs(stream.position_of(offer) - span.start - step))


def _offers_after_epoch(stream: Stream, epoch: int) -> range:
    """Returns the offers between an epoch's last batch and the next one's first. Raises `Blocked` if there are none."""
    if len(stream.epochs) == 1:
        raise Blocked(skipped("the stream has one epoch, so no boundary to cut at"))
    if len(stream.epochs) == 2:
        raise Blocked(inconclusive("no batch follows epoch 1, so a resume there shows nothing", "run 3 or more epochs"))
    if offers := offers_at(stream, stream.epochs[epoch].stop):
        return offers
    advice = f"call job.checkpoint there; {_OR_SKIP}"
    raise Blocked(
        inconclusive(
            f"no checkpoint is offered between epoch {epoch}'s last batch and epoch {epoch + 1}'s first", advice
        )
    )
