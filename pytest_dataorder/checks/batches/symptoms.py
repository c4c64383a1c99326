"""Names the symptom when a resumed rank gets other batches than the uninterrupted run (the reference).

`resume.py` calls `classify` for each rank, and turns the `Departure` into a failure such as `skipped`, `repeated` or
`wrong-epoch`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...records.history import INDICES, Stream
from ...records.symptoms import ResumeSymptom
from ...records.words import count
from ..thresholds import EVIDENCE_BATCHES
from .token_counts import TokenTally


class Departure(NamedTuple):
    """How and where a resumed stream differs from the reference."""

    name: ResumeSymptom
    at: int  # the first resumed batch that shows it
    amount: int | None  # batches; for wrong-epoch and restarted, an epoch
    phrase: str  # what the ranks do, worded for the headline


def classify(reference: Stream, cut: int, resumed: Stream, beyond: Stream | None = None) -> Departure | None:
    """Returns how `resumed` differs from the reference after its first `cut` batches, or None if it does not.

    `beyond` is the reference run for one more epoch, so that the order of that epoch can be recognised too.
    """
    at = first_difference(reference.digests[cut:], resumed.digests)
    if at is None:
        return None
    wider = reference if beyond is None else beyond
    by_keys = _Order(reference, reference.keys, cut, resumed.keys, wider, wider.keys).departure()
    if by_keys is None:
        if reference.inferred_from == INDICES:  # the dataset may pick other samples for the same indices
            return Departure("values", at, None, "get other values for the right dataset indices")
        return Departure("values", at, None, "get the right samples with other values")
    if reference.has_ids or by_keys.name != "reshuffled":
        return by_keys
    # Without ids, any field that tells the batches of an epoch apart can take their place.
    by_fields = [
        _Order(reference, reference.columns[name], cut, resumed.columns[name], wider, wider.columns[name]).departure()
        for name in identifying_fields(reference)
        if name in resumed.columns
    ]
    for departure in by_fields:
        if departure and departure.name != "reshuffled":
            return departure
    if None in by_fields:  # one field is in the right order, but it may not be what tells samples apart
        return Departure("values", at, None, "get batches that are right in some fields and not in others")
    return by_keys


def named_by_tokens(departure: Departure, tally: TokenTally) -> Departure:
    """Replaces a symptom that only says that the batches are unknown, if their tokens show what happened."""
    if departure.name not in ("reshuffled", "values"):
        return departure
    if tally.is_in_order and tally.lost and not tally.repeated:
        return Departure("skipped", departure.at, None, f"jump ahead by {count(tally.lost, 'token')}")
    if tally.repeated > tally.lost and not tally.has_laps:
        return Departure("repeated", departure.at, None, f"train on {count(tally.repeated, 'token')} again")
    without = f", without {count(tally.lost, 'token')}" if tally.lost else ""
    return Departure("reshuffled", departure.at, None, f"continue with documents in another order{without}")


def worst_rank(
    differing: Iterable[int], references: Sequence[Stream], cuts: Sequence[int], resumed: Sequence[Stream]
) -> int:
    """Picks the rank whose symptom is reported, or the first of several that are equally bad.

    The worst has the most batches too many or too few. After that, other samples are worse than other values.
    """

    def badness(rank: int) -> tuple[int, bool]:
        expected, got = references[rank].keys[cuts[rank] :], resumed[rank].keys
        return abs(len(got) - len(expected)), list(got) != list(expected)

    return max(differing, key=badness)


def first_difference(expected: Sequence[object], got: Sequence[object]) -> int | None:
    """Returns the first index at which the sequences differ or only one of them has ended. None if they are equal."""
    if expected == got:
        return None
    shorter = min(len(expected), len(got))
    at = next((index for index in range(shorter) if expected[index] != got[index]), shorter)
    return None if at == len(expected) == len(got) else at


def identifying_fields(stream: Stream) -> list[str]:
    """Returns the names of the fields that are different in every batch of the first epoch."""
    epoch = stream.epochs[0] if stream.epochs else range(0)
    return [name for name, column in stream.columns.items() if len(set(column[: epoch.stop])) == len(epoch)]


def is_subsequence(part: Iterable[Hashable], whole: Iterable[Hashable]) -> bool:
    rest = iter(whole)
    return all(item in rest for item in part)


@dataclass
class _Order:
    """Compares the order of a restart's batches with the reference's, with one key to represent each batch.

    In the methods, `at` is an index into `got`, and `position` and `source` are positions in the reference. `surplus`
    is how many more batches the restart has than it should.
    """

    reference: Stream
    keys: Sequence[int | None]  # of the reference
    cut: int  # the number of batches before the checkpoint
    got: Sequence[int | None]  # the keys of the restart
    wider: Stream  # the reference, with one more epoch if such a run exists
    wider_keys: Sequence[int | None]

    def departure(self) -> Departure | None:
        """Returns the first explanation that fits the restart's order, or None if that order is right."""
        expected = self.keys[self.cut :]
        at = first_difference(expected, self.got)
        if at is None:
            return None
        surplus = len(self.got) - len(expected)
        if departure := self._restart(0, surplus) or self._restart(at, surplus):
            return departure
        if at == len(self.got):
            return Departure("ended-early", at, -surplus, f"stop {count(-surplus, 'batch')} early")
        if at == len(expected):
            return Departure("overran", at, surplus, f"go on for {count(surplus, 'batch')} past the end")
        if departure := self._other_epoch(at):
            return departure
        return self._shifted_or_reshuffled(expected, at, surplus)

    def _shifted_or_reshuffled(self, expected: Sequence[int | None], at: int, surplus: int) -> Departure:
        """Decides whether the restart repeated batches, skipped batches, or has another order."""
        shift = self._shift(at, surplus)
        if shift is None and (is_subsequence(expected, self.got) or is_subsequence(self.got, expected)):
            shift = -surplus if set(self.got) <= set(self.keys) else None
        if shift is None and set(self.got) <= set(self.keys):
            # Workers take turns, so after a skip or a repeat their batches interleave in another way.
            lost = Counter(expected) - Counter(self.got)
            again = Counter(self.got) - Counter(expected)
            if not lost and not again:
                return Departure("reshuffled", at, None, "get the right batches in another order")
            shift = None if lost and again else -surplus
        if shift is None:
            return Departure("reshuffled", at, None, "continue with an order that the uninterrupted run does not have")
        if shift < 0:
            return Departure("repeated", at, -shift, f"go back by {count(-shift, 'batch')}")
        return Departure("skipped", at, shift, f"jump ahead by {count(shift, 'batch')}")

    def _restart(self, at: int, surplus: int) -> Departure | None:
        """Returns a departure if at batch `at` the restart goes back to the start of its epoch, or of the run."""
        position = self.cut + at
        if not position or (surplus <= 0 and len(self.reference.epochs) > 1):  # a step count fixes the length
            return None
        for epoch in (self.reference.locate(position - 1)[0], 0):
            start = self.reference.epochs[epoch].start
            if self._follows(at, start, self.reference, self.keys) and (at or not self._follows_on(surplus, start)):
                phrase = f"go back by {count(position - start, 'batch')}, to the start of epoch {epoch}"
                return Departure("restarted", at, epoch, phrase)
        return None

    def _follows_on(self, surplus: int, start: int) -> bool:
        """True if the restart resumes correctly, although its batches also match those from `start`.

        In an unshuffled stream, a correct resume looks like starting over. Only the length can tell them apart.
        """
        return self._follows(0, self.cut, self.reference, self.keys) and surplus != self.cut - start

    def _other_epoch(self, at: int) -> Departure | None:
        """Returns a departure if the restart goes on at the right step, but in the order of another epoch."""
        epoch, step = self.reference.locate(self.cut + at)
        for other, span in enumerate(self.wider.epochs):
            if other != epoch and step < len(span) and self._follows(at, span[step], self.wider, self.wider_keys):
                return Departure("wrong-epoch", at, other, f"continue with epoch {other}'s order")
        return None

    def _shift(self, at: int, surplus: int) -> int | None:
        """Returns how many batches the restart jumps ahead at `at` (negative: back), or None if no jump fits.

        The shift that explains the restart's length is tried first, then those in the right direction, smallest first.
        """
        position, key = self.cut + at, self.got[at]
        shifts = [source - position for source, other in enumerate(self.keys) if other == key]
        shifts.sort(key=lambda shift: (shift != -surplus, shift * surplus > 0, abs(shift)))
        # A loop that counts its steps goes on with the next epoch in time, wherever the loader is.
        room = max(3, self.reference.epochs[self.reference.locate(position)[0]].stop - position)
        for shift in shifts:
            length = min(room, self._evidence(at, position + shift, self.reference))
            is_convincing = length > 2 or shift == -surplus or at + length == len(self.got)
            if is_convincing and self._match(at, position + shift, length, self.keys):
                return shift
        return None

    def _evidence(self, at: int, source: int, stream: Stream) -> int:
        """Returns how many batches to compare, without passing the end of the restart or of the source's epoch."""
        epoch, _ = stream.locate(source)
        return min(EVIDENCE_BATCHES, len(self.got) - at, stream.epochs[epoch].stop - source)

    def _follows(self, at: int, source: int, stream: Stream, keys: Sequence[int | None]) -> bool:
        """True if the restart's next few batches from `at` are those of `stream` from `source`."""
        return self._match(at, source, self._evidence(at, source, stream), keys)

    def _match(self, at: int, source: int, length: int, keys: Sequence[int | None]) -> bool:
        return length > 0 and list(self.got[at : at + length]) == list(keys[source : source + length])
