"""Compares the ranks' epochs with those of a one-rank run, allowing for a padded or dropped tail.

The tail is the end of an epoch, where too few samples are left to give every rank and worker a whole batch.
`coverage.py` builds an `Epochs` for the `partition` check, and turns its answers into a verdict.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..batches.recurrence import Steps, counted
from ..batches.samples import Row
from ..thresholds import FOREIGN, NEARLY_HALF


class Balance(NamedTuple):
    """How many samples an epoch lost and repeated, and whether padding or dropping tails explains that."""

    lost: int
    repeated: int
    explained: bool


@dataclass(frozen=True)
class Epochs:
    """The whole epochs of the ranks and of a run with one rank."""

    ranks: Sequence[Sequence[Steps]]  # indexed as [epoch][rank]
    single: Sequence[Steps]  # the one-rank run, by epoch
    workers: int
    drops_last: bool | None
    shapes_vary: bool

    @cached_property
    def expected(self) -> list[Counter[Hashable]]:
        """The samples of each epoch of the one-rank run, without those that it repeats to fill its last batch."""
        epochs = []
        for steps in self.single:
            body = counted([steps[:-1]])
            if len(body) == body.total():  # nothing repeats before the last batch
                epochs.append(body | Counter(set(steps[-1])))
            else:
                epochs.append(counted([steps]))
        return epochs

    @cached_property
    def got(self) -> list[Counter[Hashable]]:
        """The samples of each epoch, over all ranks."""
        return [counted(ranks) for ranks in self.ranks]

    @cached_property
    def single_repeats(self) -> bool:
        """True if the one-rank run repeats samples within an epoch, padding aside."""
        return any(len(samples) < samples.total() for samples in self.expected)

    @cached_property
    def is_closed(self) -> bool:
        """Whether both runs go through the same fixed samples in each epoch."""
        if self.single_repeats:  # duplicates in the data come back in each epoch, and randomly picked ones do not
            same_samples = all(samples == self.expected[0] for samples in self.expected)
            reordered = any(steps != self.single[0] for steps in self.single)
            if not (same_samples and (reordered or self._is_multiple(0))):
                return False
        pairs = zip(self.expected, self.got, strict=True)
        return all(len(got.keys() - expected) <= max(self.batch, FOREIGN * len(got)) for expected, got in pairs)

    @cached_property
    def batch(self) -> int:
        """The batch size of the one-rank run."""
        return max(map(len, self.single[0]))

    @cached_property
    def global_batch(self) -> int:
        return sum(max(map(len, steps)) for steps in self.ranks[0])

    @property
    def tails(self) -> int:
        """The number of samples that it takes to give every rank and worker a whole batch."""
        return self.global_batch * max(1, self.workers)

    def balance(self, epoch: int) -> Balance:
        """Counts the samples that the ranks lost and repeated in an epoch, and decides whether tails explain them."""
        expected = self.expected[epoch]
        got = self.got[epoch]
        ranks = len(self.ranks[epoch])
        size = expected.total()
        repeated = sum(max(0, times - max(1, expected[sample])) for sample, times in got.items())
        lost = max(0, size - (got.total() - repeated))
        divides = self._size_is_known and size % self.tails == 0 and _is_regular(self.single[epoch][:-1])
        if not repeated:
            swapped = divides and self.drops_last is False and not lost and got != expected
            explained = not swapped or isinstance(next(iter(got)), Row)  # a few rows may just look different
        elif not lost:
            explained = not divides and repeated < min(self.tails, size / 2)
        else:  # a sampler may pad the ranks to one length, and the loader then drop a tail
            padding = repeated == -size % ranks if self._size_is_known else repeated < ranks
            explained = padding and all(map(_is_regular, self.ranks[epoch]))
        return Balance(lost, repeated, explained and not self.lacks_a_share(epoch, lost))

    def lacks_a_share(self, epoch: int, lost: int) -> bool:
        """Whether as much is gone as a rank or a worker would get, and dropped tails cannot account for it."""
        size = self.expected[epoch].total()
        ranks = len(self.ranks[epoch])
        share = max(ranks, size // (ranks * max(1, self.workers) + 1) - ranks + 1)
        if lost < share:
            return False
        if lost < self.tails and (size % self.tails or not self._size_is_known):
            return False
        if self._buckets is None:
            return not self.shapes_vary or lost >= NEARLY_HALF * size
        # Each bucket may drop tails of its own, so a bucket counts only if it lost more than those explain.
        by_bucket = Counter(self._buckets[sample] for sample in self.expected[epoch].keys() - self.got[epoch])
        return sum(gone for gone in by_bucket.values() if gone >= self.tails) >= share

    @cached_property
    def _size_is_known(self) -> bool:
        """True if the one-rank run shows the size of the dataset. It does not if it drops a tail of its own."""
        if self.drops_last or any(samples != self.expected[0] for samples in self.expected):
            return False
        return self.drops_last is False or all(got.keys() <= self.expected[0].keys() for got in self.got)

    @cached_property
    def _buckets(self) -> dict[Hashable, Hashable] | None:
        """Maps each sample to its bucket, as in batching by length. None if the batches do not keep to buckets.

        Samples that ever share a batch in the one-rank run are put in one bucket, by union-find.
        """
        leader: dict[Hashable, Hashable] = {}

        def find(sample: Hashable) -> Hashable:
            while (parent := leader.setdefault(sample, sample)) != sample:
                leader[sample] = sample = leader[parent]
            return sample

        for steps in self.single:
            for batch in steps:
                for sample in batch:
                    leader[find(sample)] = find(batch[0])
        buckets = {sample: find(sample) for sample in list(leader)}
        sizes = Counter(buckets.values()).values()
        batches = [batch for ranks in self.ranks for steps in ranks for batch in steps]
        mixed = 0
        for batch in batches:
            if len({buckets[sample] for sample in batch if sample in buckets}) > 1:
                mixed += 1
        is_bucketed = len(sizes) > 1 and max(sizes) > self.batch and mixed <= len(batches) / 4
        return buckets if is_bucketed else None

    def _is_multiple(self, epoch: int) -> bool:
        """True if the ranks together get the samples of the one-rank run a whole number of times."""
        times = self.got[epoch].total() // self.expected[epoch].total()
        return self.got[epoch] == Counter({sample: times * n for sample, n in self.expected[epoch].items()})


def _is_regular(steps: Steps) -> bool:
    """True if all batches have one size."""
    return len(set(map(len, steps))) <= 1
