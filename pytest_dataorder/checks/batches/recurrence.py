"""Finds repeated samples where an epoch is no fixed set: endless streams, capped epochs and random sampling.

`coverage.py` calls it with the batches of all ranks, and with those of a run on one rank (`single`). Sampling with
replacement repeats samples too, so each finding says whether chance can explain it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import comb, exp, log
from typing import NamedTuple

import numpy

from ...records.history import Samples
from ..thresholds import CHANCE, GROSS_REPEATS, RECOGNISED, SUSPICIOUS, TOKENS_OF_A_DOCUMENT
from .tokens import Array, Mask, Text, Tokens, joined, stretches

Steps = Sequence[Samples]  # one rank's batches

# Of all pairs of places within n samples of the ranks or 2n of one rank, this share lies within the ranks'.
_SHARE_OF_PAIRS = 1 / 5


@dataclass(frozen=True)
class Repeats:
    """The samples that the ranks repeat, in a stretch in which the run on one rank repeats nothing."""

    compared: int  # the number of samples compared; 0 means that nothing can be said
    samples: Sequence[Hashable] = ()  # one entry for each repeat
    epoch: int = 0
    beyond_chance: bool = False
    tokens: int = 0  # the number of repeated tokens, if tokens were compared; `compared` then counts their rows
    chance: float = 1  # that of so many repeated tokens in a correct job

    @property
    def are_found(self) -> bool:
        return bool(self.samples or self.tokens)


def counted(ranks: Sequence[Steps]) -> Counter[Hashable]:
    """Counts how often each sample comes, over all ranks and batches."""
    return Counter(sample for steps in ranks for batch in steps for sample in batch)


def in_a_stream(ranks: Sequence[Steps], single: Steps, lag: int, *, inferred: bool) -> Repeats:
    """Looks for repeats at the start of a stream.

    It compares only half as many samples as one rank gets before its first repeat, since shards may differ in size.
    `lag` is the number of steps between two batches of one worker. `inferred` means that the samples do not come from
    `ids`.
    """
    trimmed = _without_spanning(single, 1)
    if _fresh_steps(trimmed) > _fresh_steps(single):
        ranks = [_without_spanning(steps, lag) for steps in ranks]
        single = trimmed
    first_repeat = _fresh_steps(single)
    fresh = [sample for batch in single[:first_repeat] for sample in batch]
    later = [sample for batch in single[first_repeat:] for sample in batch][: len(fresh)]
    if len(set(later) - set(fresh)) > len(fresh) / 2:  # New samples keep coming, so it samples with replacement.
        return Repeats(0)

    seen: set[Hashable] = set()
    again: list[Hashable] = []
    compared = steps_compared = 0
    for step in zip(*ranks, strict=False):
        step_size = sum(map(len, step))
        if compared + step_size > len(fresh) / 2:
            break
        for batch in step:
            again += _seen_before(batch, seen)
        compared += step_size
        steps_compared += 1
    if steps_compared * len(ranks) < 2:
        return Repeats(0)

    gross = len(again) >= max(2, GROSS_REPEATS * compared)
    # Synthetic data is often periodic. That looks like a stream that wraps around, and gives distinct samples equal
    # rows.
    if inferred and later and later == fresh[: len(later)] and not gross:
        return Repeats(0 if again else compared)
    beyond_chance = gross or _is_beyond_chance(len(again), compared**2, len(fresh) ** 2)
    return Repeats(compared, again, 0, beyond_chance)


def among_tokens(tokens: Tokens, steps: int, single_steps: int) -> Repeats:
    """Looks for text that the ranks repeat in their first `steps` batches. `tokens.standard` is the run on one rank.

    A small source may come round again, and phrases recur. The run on one rank does that too, so the first n tokens of
    the ranks are compared with its first 2n, for ever larger n. Text that both repeat is left out.
    """
    # Finding no repeat shows nothing if tokens are masked at random. The run on one rank would then know no text.
    texts = (text.of_a_worker(worker, steps) for text in tokens.other for worker in range(text.workers))
    is_recognised = any(tokens.is_known[text].sum() > RECOGNISED * len(text) for text in texts)
    may_be_shared = ~_stays_with_one_worker(tokens)
    single = tokens.standard[0].between(0, single_steps)
    # The first lap of all the text ends with that of its smallest source, which may be one that is split well.
    lap_ends = [_fresh_length(single, tokens.run_length, among) for among in (True, may_be_shared[single[1:]])]
    found = Repeats(0)
    for window in _windows(tokens.other, steps, single, lap_ends):
        got, expected = window.counted(window.ours), window.counted([window.theirs])
        surplus = tokens.without_noise((got - 1) * (expected <= 1))
        own_surplus = tokens.without_noise((expected - 1) * (got <= 1))
        # A worker with a tiny shard repeats itself early, so only what several workers share can be gross.
        holders = sum(window.counted([text]).clip(0, 1) for text in window.ours)
        excess = numpy.minimum(surplus, numpy.maximum(holders - 1, 0)).sum() - own_surplus.sum()
        # Text that the run on one rank never saw may just be more repetitive, so only a gross amount of it counts.
        is_repeated = (surplus > 0) & (expected == 1)
        is_repeated_alone = own_surplus > 0
        chance_of_all = _chance_in(window, is_repeated, is_repeated_alone, tokens.run_length)
        # The laps of a source that is split well would drown the repeats of one that is not. And a few repeats within
        # one worker are no evidence, since a tiny shard behind a shuffle buffer has those with every seed.
        is_shared = may_be_shared[window.ids]
        chance = _chance_in(window, is_repeated & (holders > 1), is_repeated_alone & is_shared, tokens.run_length)
        rows = int(got.sum()) // tokens.per_row
        if excess >= GROSS_REPEATS * got.sum() or min(chance, chance_of_all) < CHANCE:
            return Repeats(rows, beyond_chance=True, tokens=int(surplus.sum()))
        if chance < min(found.chance, SUSPICIOUS):
            found = Repeats(rows, tokens=int(surplus.sum()), chance=chance)
        elif is_recognised and (expected == 1).any():
            found = replace(found, compared=rows)
    return found


def _stays_with_one_worker(tokens: Tokens) -> Mask:
    """For each id: whether it comes several times in the whole run, and always from the same worker of one rank."""
    times = numpy.zeros(tokens.distinct, numpy.int64)
    holders = numpy.zeros(tokens.distinct, numpy.int64)
    for text in tokens.other:
        for worker in range(text.workers):
            counts = tokens.counted([text.of_a_worker(worker)])
            times += counts
            holders += counts > 0
    stays: Mask = (times > 1) & (holders == 1)
    return stays


def _fresh_length(text: Array, run_length: int, among: Mask | bool = True) -> int:
    """Counts the ids before the first repeated run. `among` says which places after the first can be a repeat."""
    # Ids are given in order, so one that is not the highest so far has come before.
    starts, stops = stretches((text[1:] <= numpy.maximum.accumulate(text)[:-1]) & among)
    return int(min(starts[stops - starts >= run_length] + 1, default=len(text)))


def among_laps(ranks: Sequence[Steps], single: Steps, lag: int) -> Repeats:
    """Like `among_tokens`, for samples. `in_a_stream` stops short where a small source of a mixture comes round."""
    numbers: dict[Hashable, int] = {}

    def as_text(steps: Steps, workers: int) -> Text:
        batches = []
        for batch in _without_spanning(steps, workers):
            batches.append(numpy.array([numbers.setdefault(sample, len(numbers)) for sample in batch], numpy.int64))
        return Text(batches, (), workers)

    if counted([single]).keys() == counted([single[: _fresh_steps(single) + 1]]).keys():
        return Repeats(0)  # All the data comes round at once, so `in_a_stream` has seen all that there is.
    alone = as_text(single, 1).between()
    texts = [as_text(steps, lag) for steps in ranks]
    samples = list(numbers)
    for window in _windows(texts, min(map(len, ranks)), alone, [_fresh_length(alone, run_length=1)]):
        got, expected = window.counted(window.ours), window.counted([window.theirs])
        repeated = window.ids[(got > 1) & (expected == 1)]
        if _chance_of(len(repeated), int(((expected > 1) & (got <= 1)).sum())) < CHANCE:
            return Repeats(int(got.sum()), [samples[number] for number in repeated], beyond_chance=True)
    return Repeats(0)


class _Window(NamedTuple):
    """The beginning of each worker's text, and twice as much of the run on one rank as they have together."""

    ids: Array  # those that occur in it, in order. The texts hold indices into this.
    ours: Sequence[Array]
    theirs: Array

    def counted(self, texts: Sequence[Array]) -> Array:
        return numpy.bincount(joined(texts), minlength=len(self.ids))


def _windows(ranks: Sequence[Text], steps: int, single: Array, lap_ends: Sequence[int]) -> Iterator[_Window]:
    """Yields ever longer windows.

    One ends just before each of `lap_ends` in the run on one rank, so that laps hide none of the ranks' repeats.
    """
    workers = ranks[0].workers
    sizes = numpy.cumsum([sum(len(text.batches[step]) for text in ranks) for step in range(steps)])
    longest, *clearest = numpy.searchsorted(2 * sizes, [len(single), *lap_ends], side="right").tolist()
    lengths = {*clearest, *(longest >> halvings for halvings in range(longest.bit_length()))}
    for length in sorted(lengths):
        if length >= workers and length * len(ranks) >= 2:
            texts = [text.of_a_worker(worker, length) for text in ranks for worker in range(workers)]
            together = joined([*texts, single[: 2 * sizes[length - 1]]])
            occurs = numpy.bincount(together) > 0
            ids, indices = numpy.flatnonzero(occurs), (occurs.cumsum() - 1)[together]
            *ours, theirs = numpy.split(indices, numpy.cumsum([len(text) for text in texts]))
            yield _Window(ids, ours, theirs)


def _chance_in(window: _Window, by_the_ranks: Mask, by_one_rank: Mask, run_length: int) -> float:
    """Returns `_chance_of` for the documents of the ids that the ranks repeat, and of those that the one rank does."""
    return _chance_of(
        _documents(window.ours, by_the_ranks, run_length), _documents([window.theirs], by_one_rank, run_length)
    )


def _documents(texts: Sequence[Array], is_repeated: Mask, run_length: int) -> int:
    """Estimates how many documents the repeated ids belong to, from the stretches in which they come a second time."""
    ids = joined(texts)
    places = numpy.flatnonzero(is_repeated[ids])
    _, first_times = numpy.unique(ids[places], return_index=True)
    first_place = numpy.zeros(len(is_repeated), numpy.int64)
    first_place[ids[places[first_times]]] = places[first_times]
    again = numpy.delete(places, first_times)
    # A stretch ends where the text before it or its first time stops being continuous.
    starts, stops = stretches((numpy.diff(again) == 1) & (numpy.diff(first_place[ids[again]]) == 1))
    lengths = stops - starts + 1
    return int(numpy.ceil(lengths[lengths >= run_length] / TOKENS_OF_A_DOCUMENT).sum())


def _chance_of(repeats: int, own_repeats: int) -> float:
    """Returns the chance of the ranks' repeats in a correct job, beside those of one rank that runs twice as far.

    Under sampling with replacement, a fixed share of all repeats would be the ranks'. Phrases and laps do not follow
    that law closely, so repeats count only if they are the majority.
    """
    if repeats <= own_repeats:
        return 1
    share = _SHARE_OF_PAIRS
    return exp(log(comb(repeats + own_repeats, repeats)) + repeats * log(share) + own_repeats * log(1 - share))


def across_ranks(epochs: Sequence[Sequence[Steps]], single: Sequence[Steps]) -> Repeats:
    """Looks for samples that two ranks share, in epochs that each take only a part of the data.

    An epoch's last step may be padding, and is left out. The result lists the repeats of the first epoch that has any.
    """
    again: list[tuple[int, Hashable]] = []
    compared = pairs_hit = pairs_clean = 0
    for epoch, (ranks, alone) in enumerate(zip(epochs, single, strict=False)):
        shares = [list(chain.from_iterable(steps[:-1])) for steps in ranks]
        if any(len(set(share)) < len(share) for share in shares):  # The data may have wrapped around.
            return Repeats(0)
        pooled = Counter(sample for share in shares for sample in share)
        surplus = pooled - Counter(pooled.keys())
        again += [(epoch, sample) for sample in surplus.elements()]
        pairs_within_ranks = sum(len(share) ** 2 for share in shares)
        compared += pooled.total()
        pairs_hit += pooled.total() ** 2 - pairs_within_ranks
        pairs_clean += pairs_within_ranks + sum(map(len, alone)) ** 2
    first = again[0][0] if again else 0
    samples = [sample for epoch, sample in again if epoch == first]
    return Repeats(compared, samples, first, _is_beyond_chance(len(again), pairs_hit, pairs_clean))


def _is_beyond_chance(repeats: int, pairs_hit: int, pairs_clean: int) -> bool:
    """True if sampling with replacement would hardly put all the repeats where they were found.

    Under such sampling, any pair of samples is as likely to be equal as any other. `pairs_hit` counts the pairs among
    which the repeats were found, and `pairs_clean` the pairs that had none.
    """
    return repeats > 0 and repeats * log(pairs_hit / (pairs_hit + pairs_clean)) < log(CHANCE)


def _seen_before(batch: Samples, seen: set[Hashable]) -> list[Hashable]:
    """Returns the samples of a batch that were already seen, and adds the batch to `seen`."""
    repeated = []
    for sample in batch:
        if sample in seen:
            repeated.append(sample)
        seen.add(sample)
    return repeated


def _fresh_steps(steps: Steps) -> int:
    """Counts the batches before the first one that repeats a sample."""
    seen: set[Hashable] = set()
    for step, batch in enumerate(steps):
        if _seen_before(batch, seen):
            return step
    return len(steps)


def _without_spanning(steps: Steps, lag: int) -> Steps:
    """Removes the repeats that packing explains: a document can fill several rows, and its worker's next batch."""
    trimmed = []
    for step, batch in enumerate(steps):
        previous = set(steps[step - lag]) if step >= lag else set()
        trimmed.append(tuple(sample for sample in dict.fromkeys(batch) if sample not in previous))
    return trimmed
