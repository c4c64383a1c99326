"""Identifies the tokens of a stream, however they are packed into rows and padded.

Packing moves a document to another row and offset as soon as anything before it changes, so rows say nothing about it.
A token is therefore known by its neighbours: wherever a run of several tokens comes again, its tokens get the ids that
they had the first time. `token_counts.py` and `recurrence.py` count those ids as other rules count samples.

At the edge of a document or a row, a few tokens may get a new id or a wrong one. So a difference counts only if it is
at least as long as such a run. See docs/tokens.md.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import ceil, log

import numpy
from numpy.typing import NDArray

from ...records.history import Stream
from ..thresholds import CHANCE_OF_A_RUN, LONGEST_RUN, REPACKED_ROWS, SHORTEST_RUN
from . import token_fields

Array = NDArray[numpy.int64]
Mask = NDArray[numpy.bool_]

_MIXER = numpy.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Text:
    """One rank's tokens in one run, without padding."""

    batches: Sequence[Array]  # the id of each token, for each batch
    row_lengths: Sequence[int]
    workers: int  # at least 1. Workers take turns, and each continues its own previous batch.

    @cached_property
    def rows(self) -> list[Array]:
        return numpy.split(self.between(), numpy.cumsum(self.row_lengths)[:-1])

    def column(self, offset: int) -> Array:
        """Returns the token at this offset of each row."""
        return joined(row[offset : offset + 1] for row in self.rows)

    def between(self, start: int = 0, stop: int | None = None) -> Array:
        return joined(self.batches[start:stop])

    def of_a_worker(self, start: int, stop: int | None = None) -> Array:
        """Returns the tokens of the batch at `start`, and of the later batches of the same worker."""
        return joined(self.batches[start : stop : self.workers])


@dataclass(frozen=True)
class Tokens:
    """The identified tokens of two runs, by rank. `standard` is the baseline, and `other` is compared with it."""

    standard: Sequence[Text]
    other: Sequence[Text]
    distinct: int  # ids are below this number, and those of neighbouring tokens are mostly consecutive
    run_length: int  # this many tokens in a row identify a place

    def counted(self, parts: Iterable[Array]) -> Array:
        """Returns how often each id comes."""
        return numpy.bincount(joined(parts), minlength=self.distinct)

    def without_noise(self, amounts: Array) -> Array:
        """Keeps the positive amounts by id, where at least `run_length` consecutive ids have one."""
        starts, stops = stretches(amounts > 0)
        is_long = stops - starts >= self.run_length
        edges = numpy.zeros(len(amounts) + 1, numpy.int64)
        edges[starts[is_long]] = 1
        edges[stops[is_long]] = -1
        return numpy.where(edges.cumsum()[:-1], amounts, 0)

    @cached_property
    def is_known(self) -> Mask:
        """For each id: whether the standard has it."""
        return self.counted(text.between() for text in self.standard) > 0

    @property
    def are_repacked(self) -> bool:
        """True if the other run has known text at other offsets of its rows. Rows are then no samples."""
        for offset in (0, self.run_length):  # the first tokens of a row may be too few to be recognised
            usual = joined(text.column(offset) for text in self.standard)
            got = joined(text.column(offset) for text in self.other)
            unusual = got[~numpy.isin(got, usual)]
            if self.is_known[unusual].sum() >= max(2, REPACKED_ROWS * len(unusual)):
                return True
        return False

    @cached_property
    def per_row(self) -> int:
        """The mean number of tokens in a row of the standard, rounded up."""
        total = sum(len(batch) for text in self.standard for batch in text.batches)
        return ceil(total / sum(len(text.row_lengths) for text in self.standard))


def identify(standard: Sequence[Stream], other: Sequence[Stream]) -> Tokens | None:
    """Returns the tokens of both runs, or None if not all of their batches have a field of tokens."""
    streams = [*standard, *other]
    layout = token_fields.layout_of(streams)
    if layout is None:
        return None
    plain = [_as_text(stream, layout) for stream in streams]
    # A document goes on in its worker's next batch, so each worker's batches are put together.
    places = [
        (rank, position)
        for rank, text in enumerate(plain)
        for worker in range(text.workers)
        for position in range(worker, len(text.batches), text.workers)
    ]
    parts = [plain[rank].batches[position] for rank, position in places]
    values = joined(parts)
    run_length = _run_length(values)
    if len(values) < 2 * run_length:
        return None
    ids = _ids(values, run_length)
    ends = accumulate(map(len, parts), initial=0)
    ids_by_place = {place: ids[start:stop] for place, (start, stop) in zip(places, pairwise(ends), strict=True)}
    texts = []
    for rank, text in enumerate(plain):
        batches = [ids_by_place[rank, position] for position in range(len(text.batches))]
        texts.append(replace(text, batches=batches))
    return Tokens(texts[: len(standard)], texts[len(standard) :], int(ids.max()) + 1, run_length)


def _as_text(stream: Stream, layout: token_fields.Layout) -> Text:
    """Returns a text that holds the tokens themselves in place of ids."""
    rows_by_batch = list(token_fields.rows_of(stream, layout))
    lengths = [len(row) for rows in rows_by_batch for row in rows]
    return Text(list(map(joined, rows_by_batch)), lengths, stream.facts.workers or 1)


def joined(parts: Iterable[Array]) -> Array:
    return numpy.concatenate([numpy.empty(0, numpy.int64), *parts])


def stretches(mask: Mask) -> tuple[Array, Array]:
    """Returns where each stretch of True values starts, and where it stops."""
    edges = numpy.flatnonzero(numpy.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _ids(values: Array, run_length: int) -> Array:
    """Numbers the tokens in order. A token in a run that came before gets the number that it had there."""
    _, first_place, which = numpy.unique(_fingerprints(values, run_length), return_index=True, return_inverse=True)
    origin_of_run = first_place[which]
    places = numpy.arange(len(values))
    origin = places.copy()
    for offset in range(run_length):
        covered = origin[offset : offset + len(origin_of_run)]
        numpy.minimum(covered, origin_of_run + offset, out=covered)
    while not numpy.array_equal(earlier := origin[origin], origin):  # the first time may itself be a repeat
        origin = earlier
    numbers: Array = numpy.cumsum(origin == places) - 1
    return numbers[origin]


def _fingerprints(values: Array, run_length: int) -> NDArray[numpy.uint64]:
    """Hashes the run of tokens that begins at each place."""
    unsigned = values.astype(numpy.uint64)
    hashes = numpy.zeros(max(0, len(values) - run_length + 1), numpy.uint64)
    for offset in range(run_length):
        hashes += unsigned[offset : offset + len(hashes)]
        hashes *= _MIXER
        hashes ^= hashes >> numpy.uint64(29)
    return hashes


def _run_length(values: Array) -> int:
    """Returns the length from which two runs of these tokens are unlikely to be equal by chance."""
    shares = numpy.bincount(values) / max(1, len(values))
    chance_of_a_match = float((shares**2).sum())
    if not 0 < chance_of_a_match < 1:
        return LONGEST_RUN
    needed = ceil(log(CHANCE_OF_A_RUN / len(values) ** 2) / log(chance_of_a_match))
    return min(max(needed, SHORTEST_RUN), LONGEST_RUN)
