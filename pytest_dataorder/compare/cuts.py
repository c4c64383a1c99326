"""Converts between the three ways to name the point at which a checkpoint is saved, and chooses such points.

A position counts the batches before the point. A `Cut` gives it as `(epoch, step)`. An offer is a point at which the
job could save; offers are numbered from 1, and offer 0 is the start of the run. One position may have several offers:
one after an epoch's last batch, and another after the epoch's loop has ended.

`planning/` and the search use this module to decide where a run saves.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from ..records.history import Cut, Stream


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
