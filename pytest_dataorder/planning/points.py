"""The kinds of place at which a stream is cut by default, and the offer that stands for each."""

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
    MID_EPOCH_0 = "mid-epoch-0"
    MID_EPOCH_N = "mid-epoch-n"
    LAST_BATCH = "last-batch"
    EPOCH_END = "epoch-end"
    EPOCH_0_END = "the end of epoch 0"  # stands in for MID_EPOCH_N in a job that saves only between epochs

    def offer_in(self, stream: Stream) -> int:
        if self in (Point.LAST_BATCH, Point.EPOCH_END, Point.EPOCH_0_END):
            return _after(stream, int(self is not Point.EPOCH_0_END))[0 if self is Point.LAST_BATCH else -1]
        later = self is Point.MID_EPOCH_N
        if len(stream.epochs) == 1:
            return _nearest(stream, 0, max(1, (3 if later else 1) * len(stream) // 4))
        return _middle_of(stream, int(later))


POINTS = (Point.MID_EPOCH_N, Point.MID_EPOCH_0, Point.EPOCH_END, Point.LAST_BATCH)  # the most telling first


def point_of(stream: Stream, cut: Cut) -> Point | None:
    """The point that is the same kind of place."""
    if not cut.step:
        return Point.EPOCH_END if cut.epoch else None
    if cut.step == len(stream.epochs[cut.epoch]):
        return Point.LAST_BATCH
    return Point.MID_EPOCH_N if cut.epoch else Point.MID_EPOCH_0


def offer_in_a_later_epoch(stream: Stream, offer: int) -> int | None:
    """The middle of the epoch after the one that an offer leads into; or else the end of that or this one."""
    epoch = stream.locate(stream.position_of(offer))[0]
    if epoch + 1 >= len(stream.epochs):
        return None
    with suppress(Blocked):
        return _middle_of(stream, epoch + 1)
    ends = [offers_at(stream, span.stop) for span in stream.epochs[epoch : min(epoch + 2, len(stream.epochs) - 1)]]
    return next((offers[-1] for offers in reversed(ends) if offers), None)


def _middle_of(stream: Stream, epoch: int) -> int:
    return _nearest(stream, epoch, (len(stream.epochs[epoch]) // 2) | 1)


def _nearest(stream: Stream, epoch: int, step: int) -> int:
    span = stream.epochs[epoch]
    inside = range(bisect_right(stream.offers, span.start) + 1, bisect_left(stream.offers, span.stop) + 1)
    if not inside:
        advice = f"call job.checkpoint between two of its batches; {_OR_SKIP}"
        raise Blocked(inconclusive(f"no checkpoint is offered inside epoch {epoch}", advice))
    usual = sorted(offer for offer in stream.facts.usual_offers if offer in inside)
    return min(usual or inside, key=lambda offer: abs(stream.position_of(offer) - span.start - step))


def _after(stream: Stream, epoch: int) -> range:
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
