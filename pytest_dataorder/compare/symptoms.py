"""Names the way in which a resumed stream leaves its reference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..records.history import INDICES, Stream
from ..records.results import ResumeSymptom
from ..records.words import count
from .thresholds import EVIDENCE_BATCHES


class Departure(NamedTuple):
    name: ResumeSymptom
    at: int  # the first resumed batch that shows it
    amount: int | None  # batches; for wrong-epoch and restarted, an epoch
    phrase: str  # what the ranks do


def classify(reference: Stream, cut: int, resumed: Stream, beyond: Stream | None = None) -> Departure | None:
    """None if `resumed` is exactly the reference from `cut` on. `beyond` is the reference with an epoch more."""
    at = first_difference(reference.digests[cut:], resumed.digests)
    if at is None:
        return None
    wider = reference if beyond is None else beyond
    by_keys = _Order(reference, reference.keys, cut, resumed.keys, wider, wider.keys).departure()
    if by_keys and (reference.has_ids or by_keys.name != "reshuffled"):
        return by_keys
    # Without ids, a field that tells the batches of an epoch apart stands in for them.
    by_fields = [
        _Order(reference, reference.columns[name], cut, resumed.columns[name], wider, wider.columns[name]).departure()
        for name in (identifying_fields(reference) if by_keys else ())
        if name in resumed.columns
    ]
    if named := next((found for found in by_fields if found and found.name != "reshuffled"), None):
        return named
    if by_keys is None and reference.inferred_from == INDICES:  # the dataset may pick other samples for them
        return Departure("values", at, None, "get other contents for the right dataset indices")
    if by_keys is None:
        return Departure("values", at, None, "get the right samples with other contents")
    if None in by_fields:  # that field may not be what tells samples apart
        return Departure("values", at, None, "get batches that are right in some fields and not in others")
    return by_keys


def first_difference(expected: Sequence[object], got: Sequence[object]) -> int | None:
    if expected == got:
        return None
    shorter = min(len(expected), len(got))
    at = next((index for index in range(shorter) if expected[index] != got[index]), shorter)
    return None if at == len(expected) == len(got) else at


def identifying_fields(stream: Stream) -> list[str]:
    epoch = stream.epochs[0] if stream.epochs else range(0)
    return [name for name, column in stream.columns.items() if len(set(column[: epoch.stop])) == len(epoch)]


def is_subsequence(part: Iterable[Hashable], whole: Iterable[Hashable]) -> bool:
    rest = iter(whole)
    return all(item in rest for item in part)


@dataclass
class _Order:
    """One comparison of order, with each batch standing for itself by a key."""

    reference: Stream
    keys: Sequence[int | None]
    cut: int
    got: Sequence[int | None]
    wider: Stream
    wider_keys: Sequence[int | None]

    def departure(self) -> Departure | None:
        expected = self.keys[self.cut :]
        at = first_difference(expected, self.got)
        if at is None:
            return None
        surplus = len(self.got) - len(expected)
        if found := self._restart(0, surplus) or self._restart(at, surplus):
            return found
        if at == len(self.got):
            return Departure("ended-early", at, -surplus, f"stop {count(-surplus, 'batch')} early")
        if at == len(expected):
            return Departure("overran", at, surplus, f"go on for {count(surplus, 'batch')} past the end")
        if found := self._other_epoch(at):
            return found
        shift = self._shift(at, surplus)
        if shift is None and (is_subsequence(expected, self.got) or is_subsequence(self.got, expected)):
            shift = -surplus if set(self.got) <= set(self.keys) else None
        if shift is None and set(self.got) <= set(self.keys):
            # Workers take turns, so after a skip or a repeat their batches interleave in another way.
            lost, again = Counter(expected) - Counter(self.got), Counter(self.got) - Counter(expected)
            if not lost and not again:
                return Departure("reshuffled", at, None, "get the right batches in another order")
            shift = None if lost and again else -surplus
        if shift is None:
            return Departure("reshuffled", at, None, "continue with an order that the reference never had")
        if shift < 0:
            return Departure("repeated", at, -shift, f"go back: {count(-shift, 'batch')} came twice")
        return Departure("skipped", at, shift, f"jump ahead: {count(shift, 'batch')} never came")

    def _restart(self, at: int, surplus: int) -> Departure | None:
        position = self.cut + at
        if not position or (surplus <= 0 and len(self.reference.epochs) > 1):  # a step count fixes the length
            return None
        for epoch in (self.reference.locate(position - 1)[0], 0):
            start = self.reference.epochs[epoch].start
            if self._follows(at, start, self.reference, self.keys) and (at or not self._follows_on(surplus, start)):
                where = f"epoch {epoch}" if epoch else "the run"
                return Departure(
                    "restarted", at, epoch, f"start {where} over: {count(position - start, 'batch')} came twice"
                )
        return None

    def _follows_on(self, surplus: int, start: int) -> bool:
        """In an unshuffled stream a correct continuation looks like a restart; only the length can tell."""
        return self._follows(0, self.cut, self.reference, self.keys) and surplus != self.cut - start

    def _other_epoch(self, at: int) -> Departure | None:
        epoch, step = self.reference.locate(self.cut + at)
        for other, span in enumerate(self.wider.epochs):
            if other != epoch and step < len(span) and self._follows(at, span[step], self.wider, self.wider_keys):
                return Departure("wrong-epoch", at, other, f"continue with epoch {other}'s order")
        return None

    def _shift(self, at: int, surplus: int) -> int | None:
        """How far from its place the stream goes on. The shift that explains its length wins, then the smallest."""
        position, key = self.cut + at, self.got[at]
        shifts = [source - position for source, other in enumerate(self.keys) if other == key]
        shifts.sort(key=lambda shift: (shift != -surplus, shift * surplus > 0, abs(shift)))
        # A loop that counts its steps goes on with the next epoch in time, wherever the loader is.
        room = max(3, self.reference.epochs[self.reference.locate(position)[0]].stop - position)
        for shift in shifts:
            length = min(room, self._evidence(at, position + shift, self.reference))
            if (length > 2 or shift == -surplus or at + length == len(self.got)) and self._match(
                at, position + shift, length, self.keys
            ):
                return shift
        return None

    def _evidence(self, at: int, source: int, stream: Stream) -> int:
        return min(EVIDENCE_BATCHES, len(self.got) - at, stream.epochs[stream.locate(source)[0]].stop - source)

    def _follows(self, at: int, source: int, stream: Stream, keys: Sequence[int | None]) -> bool:
        return self._match(at, source, self._evidence(at, source, stream), keys)

    def _match(self, at: int, source: int, length: int, keys: Sequence[int | None]) -> bool:
        return length > 0 and list(self.got[at : at + length]) == list(keys[source : source + length])
