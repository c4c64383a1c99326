"""Recognises repeated augmentation, in which a sampler gives each sample to several ranks on purpose.

DeiT's `RASampler`, timm's `RepeatAugSampler` and TRL's `RepeatSampler` list each index several times in a row, and then
deal that list out. The run on one rank shows the list. The ranks are right if together they get just those copies.

The `partition` check asks here first. Any job that does not fit is judged by the usual rules.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

from ...records.history import INDICES, History, Stream
from ...records.results import Evidence, Result, passed
from ...records.warnings import RepeatedAugmentation
from ..batches import samples
from ..batches.recurrence import Steps, counted
from ..thresholds import REPEATED_ALIKE


def judge(streams: Sequence[Stream], baseline: History) -> Result | None:
    """Returns a pass with a warning if the ranks share samples only as repeated augmentation does, or else None.

    `streams` has one stream for each share of the data, and `baseline` is the run on one rank.
    """
    if len(streams) < 2 or baseline.fault:
        return None
    single = baseline.streams[0]
    for single_steps, *rank_steps in _identified([single, *streams]):
        epochs = []
        for number in range(min(len(stream.epochs) for stream in (single, *streams))):
            ranks = [_in_epoch(steps, stream, number) for steps, stream in zip(rank_steps, streams, strict=True)]
            alone = list(chain.from_iterable(_in_epoch(single_steps, single, number)))
            epochs.append(_Epoch(ranks, alone, max(1, streams[0].facts.workers or 0)))
        copies = epochs[0].copies_in_a_row if epochs else 0
        if copies < 2 or not any(epoch.ranks_share_a_sample for epoch in epochs):
            continue
        # A step count may end the last epoch anywhere, so it is not expected to be complete.
        may_be_cut_short = len(epochs) > 1 or streams[0].facts.step_bound
        whole_epochs = epochs[:-1] if may_be_cut_short else epochs
        if all(epoch.deals_out(copies) for epoch in epochs) and all(epoch.is_complete for epoch in whole_epochs):
            compared = sum(epoch.got.total() for epoch in epochs)
            return passed(evidence=Evidence(samples=compared)).with_warnings(RepeatedAugmentation(copies))
    return None


def _identified(streams: Sequence[Stream]) -> Iterator[list[Steps]]:
    """Yields the samples of each stream's batches, for each way to identify them.

    A single field is no such way, since a sampler may well put equal labels in a row.
    """
    if streams[0].has_ids:
        yield [list(stream.samples()) for stream in streams]
        return
    for view in (INDICES, samples.WHOLE_ROWS, samples.WHOLE_UNPADDED):
        columns = [samples.column(stream, view) for stream in streams]
        if list(map(len, columns)) == list(map(len, streams)):
            yield columns


def _in_epoch(steps: Steps, stream: Stream, epoch: int) -> Steps:
    span = stream.epochs[epoch]
    return steps[span.start : span.stop]


@dataclass(frozen=True)
class _Epoch:
    """One epoch of the ranks, and the same epoch of the run on one rank."""

    ranks: Sequence[Steps]
    alone: Sequence[Hashable]  # the samples of the run on one rank, in order
    workers: int  # at least 1

    @cached_property
    def got(self) -> Counter[Hashable]:
        return counted(self.ranks)

    @cached_property
    def global_batch(self) -> int:
        return max(1, sum(max(map(len, steps)) for steps in self.ranks))

    @property
    def copies_in_a_row(self) -> int:
        """How many times in a row one rank gets nearly every sample, or 0 if there is no such number."""
        lengths = [len(list(run)) for _, run in groupby(self.alone)][:-1]  # the epoch may end amid the last one
        if len(lengths) < 2:
            return 0
        ((copies, runs),) = Counter(lengths).most_common(1)
        return copies if runs >= REPEATED_ALIKE * len(lengths) else 0

    @property
    def ranks_share_a_sample(self) -> bool:
        return sum(len(counted([steps])) for steps in self.ranks) > len(self.got)

    @property
    def is_complete(self) -> bool:
        """True if the ranks get as many samples as one rank does, apart from dropped tails."""
        return len(self.alone) - self.got.total() < self.global_batch * self.workers

    def deals_out(self, copies: int) -> bool:
        """True if the ranks together get each sample as often as one rank does, padding and tails aside."""
        # This is more than `copies` if the sampler also repeats whole batches, or if a stream wraps around.
        most = self._most_copies_among(self.got.total())
        surplus = sum(max(0, times - most) for times in self.got.values())
        padding = min(max(0, self.got.total() - len(self.alone)), -len(self.alone) % self.global_batch)
        # Ranks that shuffle with different seeds each get their copies of different samples.
        incomplete = sum(times < copies for times in self.got.values())
        # Ranks that do not shard a small endless stream have the right totals, but too many copies in each step.
        first_step = counted([steps[:1] for steps in self.ranks])
        is_sharded = max(first_step.values(), default=0) <= self._most_copies_among(first_step.total())
        return surplus <= padding and incomplete <= self.workers and is_sharded

    def _most_copies_among(self, first: int) -> int:
        """Returns how often a sample comes at most, among this many first samples of the run on one rank."""
        return max(Counter(self.alone[:first]).values(), default=0)
