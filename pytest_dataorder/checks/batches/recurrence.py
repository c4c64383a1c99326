"""Finds repeated samples where an epoch is no fixed set: endless streams, capped epochs and random sampling.

`coverage.py` calls it with the batches of all ranks, and with those of a run on one rank (`single`). Sampling with
replacement repeats samples too, so each finding says whether chance can explain it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import log

from ...records.history import Samples
from ..thresholds import CHANCE, GROSS_REPEATS

Steps = Sequence[Samples]  # one rank's batches


@dataclass(frozen=True)
class Repeats:
    """The samples that the ranks repeat, in a stretch in which the run on one rank repeats nothing."""

    compared: int  # the number of samples compared; 0 means that nothing can be said
    samples: Sequence[Hashable] = ()  # one entry for each repeat
    epoch: int = 0
    beyond_chance: bool = False


def counted(ranks: Sequence[Steps]) -> Counter[Hashable]:
    """Counts how often each sample comes, over all ranks and batches."""
    return Counter(sample for steps in ranks for batch in steps for sample in batch)


def in_a_stream(ranks: Sequence[Steps], single: Steps, lag: int, *, inferred: bool, pieces: bool = False) -> Repeats:
    """Looks for repeats at the start of a stream.

    It compares only half as many samples as one rank gets before its first repeat, since shards may differ in size.
    `lag` is the number of steps between two batches of one worker. `inferred` means that the samples do not come from
    `ids`, and `pieces` that they are short runs of tokens.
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
    compared = batches_hit = steps_compared = 0
    for step in zip(*ranks, strict=False):
        step_size = sum(map(len, step))
        if compared + step_size > len(fresh) / 2:
            break
        for batch in step:
            if repeated := _seen_before(batch, seen):
                again += repeated
                batches_hit += 1
        compared += step_size
        steps_compared += 1
    if steps_compared * len(ranks) < 2:
        return Repeats(0)

    gross = len(again) >= max(2, GROSS_REPEATS * compared)
    # Synthetic data is often periodic. That looks like a stream that wraps around, and gives distinct samples equal
    # rows.
    if inferred and later and later == fresh[: len(later)] and (pieces or not gross):
        return Repeats(0 if again else compared)
    events = batches_hit if pieces else len(again)  # The pieces of one document are repeated together.
    beyond_chance = (gross and not pieces) or _is_beyond_chance(events, compared**2, len(fresh) ** 2)
    return Repeats(compared, again, 0, beyond_chance)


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
