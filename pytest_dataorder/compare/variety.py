"""A shuffle has to follow the epoch and the seed, and workers have to draw their own numbers."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..model.history import SKETCH_SIZE, History, Stream
from ..model.options import Allow
from ..model.results import Result, failed, passed
from ..words import some
from .partition import Groups, epoch_ids, leaders

_IDS = "(ids)"
_SHARED = 0.7  # of two epochs' samples, for them to count as the same; padding and dropping change a few
_DISTINCT = 0.8  # of a field's rows, for it to tell samples apart
_CURE = "call set_epoch(epoch) on the sampler before each epoch; if one fixed order is meant, add skip='variety'"


def judge(run: History, reseeded: History, groups: Groups, shuffled: bool | None, allow: Allow, workers: int) -> Result:
    ours, theirs = (_Epochs(leaders(history, groups)) for history in (run, reseeded))
    later = range(1, ours.count)
    by_epoch = _Change.over([_compare(ours, 0, ours, epoch) for epoch in later])
    by_seed = _Change.over([_compare(ours, epoch, theirs, epoch) for epoch in range(min(ours.count, theirs.count))])
    # Out-of-order workers reorder anything, so they prove no shuffle.
    sure = not allow.order

    if shuffled is False and sure:
        for change, what in ((by_epoch, "epoch"), (by_seed, "seed")):
            if change.reordered or _IDS in change.changed:
                return failed(
                    "shuffled",
                    f"the order changes with the {what}, although shuffled=False",
                    epoch=int(what == "epoch"),
                )
    if later and not by_epoch.reordered:
        if by_epoch.kept & by_seed.reordered and sure and shuffled is not False:
            return failed(
                "same-every-epoch", "the data is shuffled, but every epoch has the same order", _CURE, epoch=1
            )
        if shuffled and by_epoch.stands_still:
            return failed(
                "same-every-epoch", f"every epoch has the same order{by_epoch.witness}, although shuffled=True", epoch=1
            )
    if not by_seed.reordered and shuffled and by_seed.stands_still:
        return failed(
            "seed-ignored", f"another job.seed gives the same order{by_seed.witness}, although shuffled=True", epoch=0
        )
    if not by_seed.changed and by_epoch.reordered and sure and "seed" in run.read:
        return failed(
            "seed-ignored",
            "the code reads job.seed and the epochs are shuffled, yet another seed gives the same order",
            "pass the seed on to whatever shuffles",
            epoch=0,
        )
    for rank, stream in enumerate(run.streams):
        if cloned := _cloned_rng(rank, stream, workers if stream.facts.workers is None else stream.facts.workers):
            return cloned
    return passed()


@dataclass(frozen=True)
class _Change:
    """What became of each view of the order: the ids, or without them each field."""

    changed: frozenset[str]
    reordered: frozenset[str]  # changed, and holds the same samples
    kept: frozenset[str]  # unchanged, and tells samples apart

    @classmethod
    def over(cls, changes: list[_Change]) -> _Change:
        changed = frozenset[str]().union(*(change.changed for change in changes))
        reordered = frozenset[str]().union(*(change.reordered for change in changes))
        return cls(changed, reordered, frozenset[str]().union(*(change.kept for change in changes)) - changed)

    @property
    def stands_still(self) -> bool:
        return not self.changed or bool(self.kept)

    @property
    def witness(self) -> str:
        return f" (going by field `{min(self.kept)}`; ids= would say for sure)" if self.changed else ""


class _Epochs:
    def __init__(self, streams: Sequence[Stream]) -> None:
        self.streams = streams
        self.count = min(len(stream.epochs) for stream in streams)
        self.views = [_IDS] if streams[0].has_ids else list(streams[0].columns)

    def order(self, view: str, epoch: int) -> list[Sequence[int | None]]:
        columns = [stream.keys if view == _IDS else stream.columns.get(view, []) for stream in self.streams]
        spans = [stream.epochs[epoch] for stream in self.streams]
        return [column[span.start : span.stop] for column, span in zip(columns, spans, strict=True)]

    def samples(self, view: str, epoch: int) -> set[Hashable] | None:
        """The epoch's samples, or for a field a fair few of them. None if the field cannot tell them apart."""
        if view == _IDS:
            return set(epoch_ids(self.streams, epoch))
        sketches = [
            sketch for s in self.streams for of in s.facts.sketches[epoch : epoch + 1] if (sketch := of.get(view))
        ]
        smallest = heapq.nsmallest(SKETCH_SIZE, {row for sketch in sketches for row in sketch.smallest})
        distinct = len(smallest) if len(smallest) < SKETCH_SIZE else SKETCH_SIZE * 2**64 / smallest[-1]
        return set(smallest) if smallest and distinct >= _DISTINCT * sum(sketch.rows for sketch in sketches) else None


def _compare(one: _Epochs, epoch: int, other: _Epochs, other_epoch: int) -> _Change:
    changed, reordered, kept = set(), set(), set()
    for view in one.views:
        samples = one.samples(view, epoch)
        orders = zip(one.order(view, epoch), other.order(view, other_epoch), strict=True)
        # A step count can end an epoch early, so only what both have counts.
        if all(list(first[: len(second)]) == list(second[: len(first)]) for first, second in orders):
            if samples:
                kept.add(view)
        else:
            changed.add(view)
            others = other.samples(view, other_epoch)
            if samples and others and len(samples & others) >= _SHARED * max(len(samples), len(others)):
                reordered.add(view)
    return _Change(frozenset(changed), frozenset(reordered), frozenset(kept))


def _cloned_rng(rank: int, stream: Stream, workers: int) -> Result | None:
    """Workers take turns, so a round is `workers` batches in a row."""
    rounds = len(stream.epochs[0]) // workers if workers > 1 and stream.epochs else 0
    starts = range(0, rounds * workers, workers or 1)
    if rounds < 2 or any(stream.keys[start] == stream.keys[start + 1] for start in starts):
        return None
    for name, column in stream.columns.items():
        in_step = all(len(set(column[start : start + workers])) == 1 for start in starts)
        if in_step and max(Counter(column[start] for start in starts).values()) == 1 and column[0] is not None:
            heads = [stream.batches[start].fields[name].head for start in starts[:16] if column[start] is not None]
            if _looks_random(heads):
                return failed(
                    "cloned-rng",
                    f"the workers draw the same numbers: field `{name}` is equal across them for different samples",
                    f"steps 0 and 1 both have {name} = {some(heads[0])}",
                    "seed the dataset's generator in each worker, from torch.utils.data.get_worker_info().seed",
                    rank=rank,
                    epoch=0,
                    step=1,
                )
    return None


def _looks_random(heads: list[tuple[object, ...]]) -> bool:
    """Counters and sorted labels are equal across workers too."""
    numbers = [value for head in heads for value in head if isinstance(value, int | float)]
    rises = {after > before for before, after in pairwise(numbers) if after != before}
    constant_batches = all(len(head) > 1 and len(set(head)) == 1 for head in heads)
    return len(rises) == 2 and len(set(heads)) == len(heads) and not constant_batches
