"""Where to cut a stream: which offer each `(epoch, step)` means."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from ..records.history import Cut, Stream


def cut_of(stream: Stream, offer: int) -> Cut:
    position = stream.position_of(offer)
    cut = after_batches(stream, position)
    is_last = position and position == stream.epochs[cut.epoch].stop
    after_the_loop = is_last and offer != offers_at(stream, position)[0]
    return Cut(cut.epoch + 1, 0) if after_the_loop else cut


def after_batches(stream: Stream, position: int) -> Cut:
    epoch, step = stream.locate(max(0, position - 1))
    return Cut(epoch, step + bool(position))


def position_of(stream: Stream, cut: Cut) -> int:
    return stream.epochs[cut.epoch].start + cut.step


def offer_at(stream: Stream, cut: Cut) -> int | None:
    """None if the loop makes no offer there, or no batch follows it."""
    if cut == (0, 0):
        return 0 if stream.facts.offered_at_start else None
    if cut.epoch >= len(stream.epochs) or cut.step > len(stream.epochs[cut.epoch]):
        return None
    position = position_of(stream, cut)
    offers = offers_at(stream, position)
    return offers[0 if cut.step else -1] if offers and position < len(stream) else None


def wrapped(stream: Stream, cut: Cut) -> Cut | None:
    """The real cut that a drawn one stands for."""
    if min(cut) >= 0 and offer_at(stream, cut) is not None:
        return cut
    epoch = cut.epoch % len(stream.epochs)
    span = stream.epochs[epoch]
    steps = [step for step in range(len(span) + 1) if offer_at(stream, Cut(epoch, step)) is not None]
    return Cut(epoch, steps[cut.step % len(steps)]) if steps else None


def fit_chain(stream: Stream, drawn: Sequence[Cut]) -> list[Cut]:
    """Real cuts in order, with a batch between each two: a job trains a little before it saves again."""
    chain, earliest = [], 0
    for cut in sorted(filter(None, (wrapped(stream, cut) for cut in drawn))):
        offer = max(earliest, offer_at(stream, cut) or 0)
        if offer > len(stream.offers) or stream.position_of(offer) >= len(stream):
            break
        chain.append(cut_of(stream, offer))
        earliest = offers_at(stream, stream.position_of(offer)).stop
    return chain


def every_offer(stream: Stream) -> list[int]:
    return list(range(0 if stream.facts.offered_at_start else 1, bisect_left(stream.offers, len(stream)) + 1))


def boundaries_first(stream: Stream, offers: list[int], budget: int) -> list[int]:
    """At most `budget` offers: those nearest to an epoch's edge, then others spread evenly."""

    def distance(offer: int) -> int:
        epoch, step = stream.locate(stream.position_of(offer))
        return min(step, len(stream.epochs[epoch]) - step)

    edges = sorted((offer for offer in offers if distance(offer) <= 1), key=distance)[:budget]
    inner = [offer for offer in offers if distance(offer) > 1]
    return sorted(edges + evenly(inner, budget - len(edges)))


def offers_at(stream: Stream, position: int) -> range:
    return range(bisect_left(stream.offers, position) + 1, bisect_right(stream.offers, position) + 1)


def renumbered(stream: Stream, offer: int, resumed_from: int) -> int:
    """An offer's number in a resumed run, which counts from its own first batch."""
    return max(0, offer - (offers_at(stream, stream.position_of(resumed_from)).stop - 1))


def evenly(positions: list[int], number: int) -> list[int]:
    """At most so many, spread out."""
    number = min(number, len(positions))
    return [positions[(2 * index + 1) * len(positions) // (2 * number)] for index in range(number)]
