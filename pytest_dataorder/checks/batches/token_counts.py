"""Counts the tokens that a resumed run skips or trains on twice, where its rows are packed differently.

`resume.py` calls `tally`, and `allowance.py` holds the result against `allow=`. The `elastic` check reads each
`Stretch` itself. The uninterrupted run is the reference.

A run that ends at a step count, or drops its last partial row, stops at another token once anything has shifted. What
it no longer gets to is pushed off its end, and is not counted as skipped.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy

from ...records.history import History, Stream
from ...records.results import Loss
from ..thresholds import REPACKED_ROWS, SHARED_SAMPLES
from . import samples
from .tokens import Array, Text, Tokens, identify, joined, stretches

_MOST_SHIFTS = 8  # places of the reference at which a worker's tokens are tried, the nearest first


class TokenTally(NamedTuple):
    """Numbers of tokens, summed over all ranks and epochs."""

    lost: int
    repeated: int
    owed: int  # those that the reference has after the checkpoint
    is_in_order: bool  # the tokens that come keep the reference's order
    has_laps: bool  # the reference itself comes round to some of its documents again

    @property
    def loss(self) -> Loss:
        return Loss(self.lost, self.repeated, "token")

    @property
    def text(self) -> str:
        if not self.is_in_order and not self.lost and not self.repeated:
            return "we found no text that was skipped or repeated, but in another order we cannot see a short gap"
        return self.loss.in_words("more often than in the uninterrupted run" if self.has_laps else "twice")


def repacked(reference: History, other: History) -> Tokens | None:
    """Returns the tokens of both runs if they have to be compared in place of samples, and otherwise None."""
    if reference.streams[0].has_ids:
        return None
    tokens = identify(reference.streams, other.streams)
    if tokens is None or not tokens.are_repacked:
        return None
    best = samples.best_of(samples.candidates(reference.streams, other.streams))
    if best and best.recognised == 1 and _rows_keep_their_text(best, tokens):
        return None  # such as random crops of documents that have an index or a name
    return tokens


def _rows_keep_their_text(candidate: samples.Candidate, tokens: Tokens) -> bool:
    """True if each row has the text that the reference has under the same name. A mere row counter fails this."""

    def named_rows(streams: Sequence[Stream], texts: Sequence[Text]) -> Iterator[tuple[Hashable, Array]]:
        for stream, text in zip(streams, texts, strict=True):
            names = [name for batch in samples.column(stream, candidate.view) for name in batch]
            if len(names) == len(text.rows):
                yield from zip(names, text.rows, strict=True)

    if candidate.variety[1] >= len(tokens.standard[0].between(0, len(candidate.standard[0].epochs[0]))):
        return False  # it takes each token of a flat field for a sample
    rows_by_name = defaultdict[Hashable, list[Array]](list)
    for name, row in named_rows(candidate.standard, tokens.standard):
        rows_by_name[name].append(row)
    kept = []
    for name, row in named_rows(candidate.other, tokens.other):
        for token in (*row[:1], *row[-1:]):
            if tokens.is_known[token]:
                kept.append(any(token in known for known in rows_by_name[name]))
    return kept.count(False) <= REPACKED_ROWS * len(kept)


def tally(tokens: Tokens, references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> TokenTally:
    """Compares each rank in `others` with its reference from its start on."""
    parts = [stretch.tally() for stretch in stretches_of(tokens, references, starts, others)]
    return TokenTally(
        lost=sum(part.lost for part in parts),
        repeated=sum(part.repeated for part in parts),
        owed=sum(part.owed for part in parts),
        is_in_order=all(part.is_in_order for part in parts),
        has_laps=any(part.has_laps for part in parts),
    )


class Share(NamedTuple):
    """One rank's batches in a stretch of a run."""

    text: Text
    span: range
    resumed_at: int  # the batches of the span before this position came before the checkpoint

    def by_worker(self) -> list[Array]:
        return [self.text.of_a_worker(self.span.start + turn, self.span.stop) for turn in range(self.text.workers)]

    def rest(self, batches: int | None = None) -> Array:
        """Returns the tokens after the checkpoint: all of them, or those of the first few batches."""
        stop = self.span.stop if batches is None else min(self.span.stop, self.resumed_at + batches)
        return self.text.between(self.resumed_at, stop)

    @property
    def batches_left(self) -> int:
        return self.span.stop - self.resumed_at


def stretches_of(
    tokens: Tokens, references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]
) -> Iterator[Stretch]:
    """Yields each epoch from the checkpoint on, if epochs hold the same tokens. Otherwise the run is one stretch."""
    epochs = references[0].epochs
    first = references[0].locate(starts[0])[0]
    is_open = references[0].facts.step_bound
    are_matched = all(len(stream.epochs) == len(epochs) for stream in references)
    are_matched &= all(len(stream.epochs) == len(epochs) - first for stream in others)
    if not (are_matched and _epochs_are_laps(tokens, references)):
        expected = [
            Share(text, range(len(text.batches)), start) for text, start in zip(tokens.standard, starts, strict=True)
        ]
        got = [Share(text, range(len(text.batches)), 0) for text in tokens.other]
        yield Stretch(tokens, expected, got, is_open, is_a_new_epoch=False)
        return
    for epoch in range(first, len(epochs)):
        expected = []
        for text, stream, start in zip(tokens.standard, references, starts, strict=True):
            span = stream.epochs[epoch]
            expected.append(Share(text, span, min(max(start, span.start), span.stop)))
        got = []
        for text, stream in zip(tokens.other, others, strict=True):
            span = stream.epochs[epoch - first]
            got.append(Share(text, span, span.start))
        is_last = epoch == len(epochs) - 1
        yield Stretch(tokens, expected, got, is_open and is_last, is_a_new_epoch=starts[0] <= epochs[epoch].start)


def _epochs_are_laps(tokens: Tokens, references: Sequence[Stream]) -> bool:
    """True if the reference has a second epoch, and most of its tokens came in the first."""
    if len(references[0].epochs) < 2:
        return False
    ranks = list(zip(tokens.standard, references, strict=True))
    first = tokens.counted(text.between(0, stream.epochs[0].stop) for text, stream in ranks)
    second = joined(text.between(stream.epochs[1].start, stream.epochs[1].stop) for text, stream in ranks)
    return bool((first[second] > 0).mean() >= SHARED_SAMPLES)


@dataclass(frozen=True)
class Stretch:
    """An epoch, or the whole run, as the reference and the resumed run have it. Amounts are arrays by token id."""

    tokens: Tokens
    expected: Sequence[Share]
    got: Sequence[Share]
    is_open: bool  # a step count ends it
    is_a_new_epoch: bool  # the resumed run has it from its first batch

    @cached_property
    def _in_the_reference(self) -> Array:
        return self.tokens.counted(share.text.between(share.span.start, share.span.stop) for share in self.expected)

    @cached_property
    def _owed(self) -> Array:
        return self.tokens.counted(share.rest() for share in self.expected)

    @cached_property
    def _balance(self) -> Array:
        """How much more often each token comes after the resume than in the reference."""
        return self.tokens.counted(share.rest() for share in self.got) - self._owed

    @cached_property
    def absent(self) -> Array:
        return self.tokens.without_noise(-self._balance)

    def absent_early(self, batches: int) -> int:
        """Counts the absent tokens that the reference has in its first few batches after the checkpoint."""
        early = self.tokens.counted(share.rest(batches) for share in self.expected)
        return int(self.tokens.without_noise(early - self._owed + self.absent).sum())

    def repeated(self, *, with_last_batch: bool = True) -> int:
        """Counts the tokens that come more often than in the reference, or more than once if it lacks them."""
        surplus = self._balance - (self._in_the_reference == 0)
        if not with_last_batch:
            last_batches = (share.text.between(share.span.stop - 1, share.span.stop) for share in self.got)
            surplus = surplus - self.tokens.counted(last_batches)
        return int(self.tokens.without_noise(surplus).sum())

    @property
    def tail(self) -> int:
        """The most tokens that the end of an epoch can drop: a batch for each rank and worker."""
        return sum(share.text.workers * max(map(len, share.text.batches), default=0) for share in self.got)

    def tally(self) -> TokenTally:
        owed = int(self._owed.sum())
        shifts = self._shifts()
        if shifts is not None:
            return self._tally_of_shifts(shifts, owed)
        repeated = self.repeated()
        lost = int(self.absent.sum())
        if self._is_reordered:
            lost -= self._pushed_off()
        if self.is_open:
            # Each repeat pushes a token off the end. That does not explain the tokens that were due soon.
            lost = max(lost - repeated, min(lost, self.absent_early(self.expected[0].batches_left // 4)))
        if lost < self.tokens.run_length:
            lost = 0
        has_laps = bool(self.tokens.without_noise(self._in_the_reference - 1).any())
        return TokenTally(lost, repeated, owed, lost > 0 and not (repeated or self._is_reordered), has_laps)

    def _tally_of_shifts(self, shifts: Sequence[int], owed: int) -> TokenTally:
        """Counts exactly, however few tokens the shifts are and however often the data comes round."""
        lost = sum(shift for shift in shifts if shift > 0)
        repeated = sum(-shift for shift in shifts if shift < 0)
        due = owed if self.is_open else owed - lost + repeated
        extra = sum(len(share.rest()) for share in self.got) - due
        if extra > self.tail:  # it also runs on past the end
            repeated += extra
        elif extra < -self.tail:
            lost -= extra
        return TokenTally(lost, repeated, owed, is_in_order=True, has_laps=False)

    @cached_property
    def _is_reordered(self) -> bool:
        """True if some worker has two pieces of text in another order than the reference."""
        places = numpy.full(self.tokens.distinct, -1)
        expected = joined(text for share in self.expected for text in share.by_worker())
        places[expected] = numpy.arange(len(expected))
        for text in (text for share in self.got for text in share.by_worker()):
            starts, stops = stretches(numpy.diff(places[text]) == 1)
            pieces = places[text[starts[stops - starts >= self.tokens.run_length]]]
            if (numpy.diff(pieces) < 0).any():
                return True
        return False

    def _pushed_off(self) -> int:
        """Counts the absent tokens that another order explains, because new ones came before the end in their place."""
        if self.is_a_new_epoch:
            # In another order, any tokens may land in the dropped tail. And if a step count ends the epoch early, other
            # tokens of the data set may come in their place.
            is_new = (self._in_the_reference == 0) & (self._balance > 0)
            return self.tail + int((is_new & self.tokens.is_known).sum())
        # Two mixtures that go on from the same place drift apart slowly, so only late tokens can be pushed off.
        half = (self.expected[0].batches_left + 1) // 2
        in_their_place = int(self._balance.clip(0).sum()) - self.repeated()
        return min(in_their_place, int(self.absent.sum()) - self.absent_early(half))

    def _shifts(self) -> list[int] | None:
        """Returns by how many tokens each worker is ahead of the reference, or None if one has another order."""
        shifts = []
        for expected, got in zip(self.expected, self.got, strict=True):
            workers = expected.text.workers
            for turn in range(min(workers, len(got.span))):
                position = expected.resumed_at + turn
                first = expected.span.start + (position - expected.span.start) % workers
                whole = expected.text.of_a_worker(first, expected.span.stop)
                due = len(expected.text.of_a_worker(first, min(position, expected.span.stop)))
                part = got.text.of_a_worker(got.span.start + turn, got.span.stop)
                place = _place_of(part, whole, due, self.tokens.run_length)
                if place is None:
                    return None
                shifts.append(place - due)
        return shifts


def _place_of(part: Array, whole: Array, due: int, run_length: int) -> int | None:
    """Returns the place nearest to `due` from which `part` follows `whole` for as long as both last, if any."""
    anchor = min(run_length, len(part) - 1)  # the very first tokens may be too few to be recognised
    if anchor < 0:
        return None
    places = numpy.flatnonzero(whole == part[anchor]) - anchor
    nearest = sorted(places[places >= 0].tolist(), key=lambda place: abs(place - due))
    for place in dict.fromkeys([*nearest[:_MOST_SHIFTS], due]):
        if _follows(part, whole[place:], run_length):
            return int(place)
    return None


def _follows(part: Array, whole: Array, run_length: int) -> bool:
    """True if the two have the same tokens for as long as both last, apart from noise.

    A model's input often lacks the last token of each row, which is only a label. So a token may be off by one place.
    """
    length = min(len(part), len(whole))
    part, whole = part[:length], whole[:length]
    differs = (part != whole) & (part != numpy.roll(whole, 1)) & (part != numpy.roll(whole, -1))
    starts, stops = stretches(differs)
    return length >= run_length and not (stops - starts >= 2 * run_length).any()
