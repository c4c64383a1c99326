"""Converts between the three ways to name the point at which a checkpoint is saved, and chooses such points.

A position counts the batches before the point. A `Cut` gives it as `(epoch, step)`. An offer is a point at which the
job could save; offers are numbered from 1, and offer 0 is the start of the run. One position may have several offers:
one after an epoch's last batch, and another after the epoch's loop has ended.

The checks and the search use this module to decide where a run saves. The default checks of a loader save at one
`Point` of each kind.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum

from ...records.history import Cut, Stream
from ...records.results import inconclusive, skipped
from .requests import Blocked


def cut_of(stream: Stream, offer: int) -> Cut:
    """Returns an offer's epoch and step. An offer after an epoch's loop has ended is step 0 of the next epoch."""
    position = stream.position_of(offer)
    cut = after_batches(stream, position)
    ends_an_epoch = position and position == stream.epochs[cut.epoch].stop
    after_the_loop = ends_an_epoch and offer != offers_at(stream, position)[0]
    return Cut(cut.epoch + 1, 0) if after_the_loop else cut


def after_batches(stream: Stream, position: int) -> Cut:
    """Returns the cut after `position` batches, in the epoch of the last of them."""
    epoch, step = stream.locate(max(0, position - 1))
    return Cut(epoch, step + 1 if position else step)


def position_of(stream: Stream, cut: Cut) -> int:
    return stream.epochs[cut.epoch].start + cut.step


def offer_at(stream: Stream, cut: Cut) -> int | None:
    """Returns the offer at a cut, or None if the loop makes no offer there or no batch follows it."""
    if cut == (0, 0):
        return 0 if stream.facts.offered_at_start else None
    if cut.epoch >= len(stream.epochs) or cut.step > len(stream.epochs[cut.epoch]):
        return None
    position = position_of(stream, cut)
    offers = offers_at(stream, position)
    if not offers or position >= len(stream):
        return None
    return offers[0] if cut.step else offers[-1]


def wrapped(stream: Stream, cut: Cut) -> Cut | None:
    """Maps a generated cut, which may be out of range, to one at which the job can save.

    The epoch and the step wrap around. Returns None if that epoch has no offer.
    """
    if min(cut) >= 0 and offer_at(stream, cut) is not None:
        return cut
    epoch = cut.epoch % len(stream.epochs)
    span = stream.epochs[epoch]
    steps = [step for step in range(len(span) + 1) if offer_at(stream, Cut(epoch, step)) is not None]
    return Cut(epoch, steps[cut.step % len(steps)]) if steps else None


def fit_chain(stream: Stream, drawn: Sequence[Cut]) -> list[Cut]:
    """Maps generated cuts to real ones, in order, for a chain of restarts.

    At least one batch lies between each two, since a job trains a little before it saves again.
    """
    real_cuts = [wrapped(stream, cut) for cut in drawn]
    chain = []
    earliest = 0
    for cut in sorted(filter(None, real_cuts)):
        offer = max(earliest, offer_at(stream, cut) or 0)
        if offer > len(stream.offers) or stream.position_of(offer) >= len(stream):
            break
        chain.append(cut_of(stream, offer))
        earliest = offers_at(stream, stream.position_of(offer)).stop
    return chain


def every_offer(stream: Stream) -> list[int]:
    """Returns the offers that at least one batch follows."""
    first = 0 if stream.facts.offered_at_start else 1
    last = bisect_left(stream.offers, len(stream))
    return list(range(first, last + 1))


def boundaries_first(stream: Stream, offers: list[int], budget: int) -> list[int]:
    """Chooses at most `budget` offers: those nearest to an epoch's start or end, then others spread evenly."""

    def distance(offer: int) -> int:
        epoch, step = stream.locate(stream.position_of(offer))
        return min(step, len(stream.epochs[epoch]) - step)

    edges = sorted((offer for offer in offers if distance(offer) <= 1), key=distance)[:budget]
    inner = [offer for offer in offers if distance(offer) > 1]
    return sorted(edges + evenly(inner, budget - len(edges)))


def offers_at(stream: Stream, position: int) -> range:
    """Returns the numbers of the offers that were made after exactly `position` batches."""
    return range(bisect_left(stream.offers, position) + 1, bisect_right(stream.offers, position) + 1)


def renumbered(stream: Stream, offer: int, resumed_from: int) -> int:
    """Returns an offer's number in a run that resumed from the offer `resumed_from`, and counts from its own start."""
    earlier_offers = offers_at(stream, stream.position_of(resumed_from)).stop - 1
    return max(0, offer - earlier_offers)


def evenly(positions: list[int], number: int) -> list[int]:
    """Chooses at most `number` of the positions, spread evenly."""
    number = min(number, len(positions))
    return [positions[(2 * index + 1) * len(positions) // (2 * number)] for index in range(number)]


_OR_SKIP = "If the job never saves there, name this check in skip="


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
        advice = f"call job.checkpoint between two of its batches. {_OR_SKIP}"
        raise Blocked(inconclusive(f"the job cannot save inside epoch {epoch}", fix=advice))
    usual = sorted(offer for offer in stream.facts.usual_offers if offer in inside)
    return min(usual or inside, key=lambda offer: abs(stream.position_of(offer) - span.start - step))


def _offers_after_epoch(stream: Stream, epoch: int) -> range:
    """Returns the offers between an epoch's last batch and the next one's first. Raises `Blocked` if there are none."""
    if len(stream.epochs) == 1:
        raise Blocked(skipped("the data has only one epoch, so no resume can start between two"))
    if len(stream.epochs) == 2:
        raise Blocked(
            inconclusive("no batch follows epoch 1, so a resume there shows nothing", fix="run 3 or more epochs")
        )
    if offers := offers_at(stream, stream.epochs[epoch].stop):
        return offers
    advice = f"call job.checkpoint there. {_OR_SKIP}"
    raise Blocked(
        inconclusive(
            f"the job cannot save between epoch {epoch}'s last batch and epoch {epoch + 1}'s first", fix=advice
        )
    )
