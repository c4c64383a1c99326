"""Estimates how many orders a job's shuffle can give, so that `orders.py` can tell a repeated order from chance.

A job may shuffle samples, batches or shards. A correct shuffle of three shards has only six orders, however many
samples they hold. So this module counts the *blocks*: the runs of samples that stay together in every epoch.

Wherever it is in doubt it counts too few, since too many would fail a correct job.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import perm

from ...records.history import Samples
from ..thresholds import INTERLEAVED_SHARDS

_ENOUGH_BLOCKS = 20  # these have more orders than any threshold asks for

Follower = tuple[int, Hashable]  # a distance, and the sample that comes that much later


@dataclass(frozen=True)
class Blocks:
    """The blocks of one run."""

    epochs: Sequence[Sequence[Sequence[Samples]]]  # the batches, indexed as [epoch][rank]
    workers: int  # how many take turns to give a rank its batches; at least 1

    def possible_orders(self, epoch: int) -> int:
        """Returns the number of orders that this epoch could have had.

        An epoch that a step count cuts short holds only some of the blocks, and so has fewer.
        """
        samples = {sample for batches in self.epochs[epoch] for batch in batches for sample in batch}
        # All ranks and workers may apply one permutation to their own blocks, so only the share of one counts.
        readers = len(self.epochs[epoch]) * self.workers
        in_all = len(self._last_samples) // readers
        in_this_epoch = len(self._last_samples & samples) // readers
        return perm(in_all, min(in_this_epoch, _ENOUGH_BLOCKS))

    @cached_property
    def _last_samples(self) -> set[Hashable]:
        """The last sample of each block. That is one which no other sample follows in every epoch."""
        exact = self._constant_followers(slack=0)
        # Shards that are read in turns move one place closer when one of them runs out. That ends no other block.
        near = self._constant_followers(slack=1)
        inside_a_block = {follower for followers in exact.values() for _, follower in followers}
        return {sample for sample in exact if not (near if sample in inside_a_block else exact)[sample]}

    def _constant_followers(self, slack: int) -> dict[Hashable, set[Follower]]:
        """Returns, for each sample, those that follow it in every epoch. Their distance may vary by `slack`."""
        constant: dict[Hashable, set[Follower]] = {}
        for ranks in self.epochs:
            in_this_epoch: dict[Hashable, set[Follower]] = {}
            for batches in ranks:
                for sample, followers in self._followers(batches):
                    followers |= {(distance + slack, follower) for distance, follower in followers}
                    in_this_epoch.setdefault(sample, set()).update(followers)
            for sample, followers in in_this_epoch.items():
                constant[sample] = constant.get(sample, followers) & followers
        return constant

    def _followers(self, batches: Sequence[Samples]) -> Iterator[tuple[Hashable, set[Follower]]]:
        """Yields each sample of a rank's epoch, with the samples that may come next in its block."""
        flat = [sample for batch in batches for sample in batch]
        position = 0
        for step, batch in enumerate(batches):
            for slot, sample in enumerate(batch, 1):
                position += 1
                # A dataset may read several shards in turns, a sample from each.
                followers = set(enumerate(flat[position : position + INTERLEAVED_SHARDS], 1))
                if slot == len(batch):
                    # The worker's next batch is one of these. Which one depends on how many workers still have data.
                    next_batches = batches[step + 1 : step + 1 + self.workers]
                    if len(next_batches) < self.workers:
                        continue  # the epoch may end in the middle of a block
                    followers.update((1, later[0]) for later in next_batches if later)
                yield sample, followers
