"""Samples that come again where there is no fixed set to compare with: endless streams, caps and random draws."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from math import log

from ..records.history import Samples
from .thresholds import CHANCE, GROSS_REPEATS

Steps = Sequence[Samples]  # one rank's batches


@dataclass(frozen=True)
class Repeats:
    """What the ranks repeat in a stretch in which one rank repeats nothing."""

    compared: int  # samples
    samples: Sequence[Hashable] = ()
    epoch: int = 0
    beyond_chance: bool = False


def counted(ranks: Sequence[Steps]) -> Counter[Hashable]:
    return Counter(sample for steps in ranks for batch in steps for sample in batch)


def in_a_stream(ranks: Sequence[Steps], single: Steps, lag: int, *, inferred: bool, pieces: bool = False) -> Repeats:
    """Compares half as many samples as one rank gets before its first repeat: shards may differ in size.

    `lag` is the number of steps between two batches of one worker.
    """
    if _fresh_steps(spanning := _without_spanning(single, 1)) > _fresh_steps(single):
        ranks, single = [_without_spanning(steps, lag) for steps in ranks], spanning
    fresh = [sample for batch in single[: _fresh_steps(single)] for sample in batch]
    later = [sample for batch in single[_fresh_steps(single) :] for sample in batch][: len(fresh)]
    if len(set(later) - set(fresh)) > len(fresh) / 2:  # it goes on with new samples, so it draws with replacement
        return Repeats(0)

    seen: set[Hashable] = set()
    again: list[Hashable] = []
    compared = batches_hit = steps = 0
    for step in zip(*ranks, strict=False):
        if compared + sum(map(len, step)) > len(fresh) / 2:
            break
        for batch in step:
            if found := _seen_before(batch, seen):
                again += found
                batches_hit += 1
        compared, steps = compared + sum(map(len, step)), steps + 1
    if steps * len(ranks) < 2:
        return Repeats(0)
    gross = len(again) >= max(2, GROSS_REPEATS * compared)
    # Made-up data is often periodic, which looks like a wrap and lets different samples have equal rows.
    if inferred and later and later == fresh[: len(later)] and (pieces or not gross):
        return Repeats(0 if again else compared)
    events = batches_hit if pieces else len(again)  # the pieces of one document come again together
    beyond_chance = (gross and not pieces) or _is_beyond_chance(events, compared**2, len(fresh) ** 2)
    return Repeats(compared, again, 0, beyond_chance)


def across_ranks(epochs: Sequence[Sequence[Steps]], single: Sequence[Steps]) -> Repeats:
    """For epochs that each take a part of the data. A last step may be padding, and is left out."""
    again: list[tuple[int, Hashable]] = []
    compared = pairs_hit = pairs_clean = 0
    for epoch, (ranks, alone) in enumerate(zip(epochs, single, strict=False)):
        shares = [[sample for batch in steps[:-1] for sample in batch] for steps in ranks]
        if any(len(set(share)) < len(share) for share in shares):  # then the data may have wrapped around
            return Repeats(0)
        pooled = Counter(sample for share in shares for sample in share)
        again += [(epoch, sample) for sample in (pooled - Counter(pooled.keys())).elements()]
        within = sum(len(share) ** 2 for share in shares)
        compared += pooled.total()
        pairs_hit += pooled.total() ** 2 - within
        pairs_clean += within + sum(map(len, alone)) ** 2
    first = again[0][0] if again else 0
    samples = [sample for epoch, sample in again if epoch == first]
    return Repeats(compared, samples, first, _is_beyond_chance(len(again), pairs_hit, pairs_clean))


def _is_beyond_chance(repeats: int, pairs_hit: int, pairs_clean: int) -> bool:
    """Under draws with replacement any pair of samples is as likely to be equal as any other."""
    return repeats > 0 and repeats * log(pairs_hit / (pairs_hit + pairs_clean)) < log(CHANCE)


def _seen_before(batch: Samples, seen: set[Hashable]) -> list[Hashable]:
    """Also adds the batch to `seen`."""
    found = []
    for sample in batch:
        if sample in seen:
            found.append(sample)
        seen.add(sample)
    return found


def _fresh_steps(steps: Steps) -> int:
    seen: set[Hashable] = set()
    for step, batch in enumerate(steps):
        if _seen_before(batch, seen):
            return step
    return len(steps)


def _without_spanning(steps: Steps, lag: int) -> Steps:
    """A packed document can lie in several rows, and reach into its worker's next batch."""
    earlier = [set(batch) for batch in (*[()] * lag, *steps)]
    return [
        tuple(s for s in dict.fromkeys(batch) if s not in before) for batch, before in zip(steps, earlier, strict=False)
    ]
