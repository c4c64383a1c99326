"""A shuffle has to follow the epoch and the seed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..records.history import INDICES, History, Samples, Source, Stream, View
from ..records.options import Allow
from ..records.results import Result, failed, passed
from ..records.warnings import BatchesKeepTheirMembers, ShuffleHasNoEffect
from .samples import column, share_most
from .sharing import Groups, leaders
from .thresholds import DISTINCT_IN_AN_ORDER, FEWEST_SAMPLES

_IDS = View(Source.NUMBERS, "")
_CURE = (
    "mix the epoch into the shuffle's seed, through set_epoch(epoch) before each epoch if the loader has that; "
    "if one fixed order is meant, add skip='variety'"
)


def judge(run: History, reseeded: History, groups: Groups, shuffled: bool | None, allow: Allow) -> Result:
    ours, theirs = (_Epochs(leaders(history, groups)) for history in (run, reseeded))
    by_epoch = ours.by_epoch
    by_seed = _Change.over([_compare(ours, epoch, theirs, epoch) for epoch in range(min(ours.count, theirs.count))])
    # Out-of-order workers reorder anything, so they prove no shuffle.
    sure = not allow.order

    if shuffled is False and sure:
        for change, what in ((by_epoch, "epoch"), (by_seed, "seed")):
            if change.reordered or change.changed & {_IDS, INDICES}:
                return failed(
                    "shuffled",
                    f"the order changes with the {what}, although shuffled=False",
                    epoch=int(what == "epoch"),
                )
    if ours.count > 1 and not by_epoch.reordered:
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
    if by_epoch.reordered and sure and ours.keeps_its_batches(by_epoch.reordered):
        return passed().with_warnings(BatchesKeepTheirMembers())
    # A script's epochs may show only once its samples do.
    may_hide = bool(by_epoch.changed) or (run.is_script and ours.count == 1 and INDICES not in ours.views)
    return passed(samples_unidentified=sure and may_hide and not by_epoch.reordered and not run.streams[0].has_ids)


def has_one_order(run: History, groups: Groups) -> bool:
    epochs = _Epochs(leaders(run, groups))
    return epochs.count > 1 and not epochs.by_epoch.reordered and epochs.by_epoch.stands_still


def stuck(told: History, groups: Groups) -> Result | None:
    """`told` is a run that has one order, repeated with set_epoch delivered to every part of its loader."""
    if told.fault:
        return None
    change = _Epochs(leaders(told, groups)).by_epoch
    if change.reordered or change.changed & {_IDS, INDICES}:
        headline = "the data is shuffled, but every epoch has the same order: it changes once set_epoch is delivered"
        return failed("same-every-epoch", headline, _CURE, epoch=1)
    return None


def idle_shuffles(told: History) -> Iterator[ShuffleHasNoEffect]:
    """Of a run that has one order. The shuffle may also be another loader's."""
    stream = told.streams[0]
    for shuffle, times in stream.facts.shuffles.items():
        if times >= len(stream.epochs) and shuffle.size >= max(FEWEST_SAMPLES, len(stream.epochs[0])):
            yield ShuffleHasNoEffect(shuffle.place, shuffle.size)


@dataclass(frozen=True)
class _Change:
    """What became of each view of the order: the ids, or without them the indices and each field."""

    changed: frozenset[View]
    reordered: frozenset[View]  # changed, and holds the same samples
    kept: frozenset[View]  # unchanged, and tells samples apart

    @classmethod
    def over(cls, changes: list[_Change]) -> _Change:
        changed = frozenset[View]().union(*(change.changed for change in changes))
        reordered = frozenset[View]().union(*(change.reordered for change in changes))
        return cls(changed, reordered, frozenset[View]().union(*(change.kept for change in changes)) - changed)

    @property
    def stands_still(self) -> bool:
        return not self.changed or bool(self.kept)

    @property
    def witness(self) -> str:
        if not self.changed:
            return ""
        view = min(self.kept, key=lambda view: ("[*]" in view.field, view))
        return f" (going by {f'field `{view.field}`' if view.field else 'the indices'}; ids= would say for sure)"


class _Epochs:
    def __init__(self, streams: Sequence[Stream]) -> None:
        self.streams = streams
        self.count = min(len(stream.epochs) for stream in streams)
        inferred = [view for view in streams[0].views if view.source is not Source.PIECES]
        self.views = [_IDS] if streams[0].has_ids else inferred

    @cached_property
    def by_epoch(self) -> _Change:
        return _Change.over([_compare(self, 0, self, epoch) for epoch in range(1, self.count)])

    def order(self, view: View, epoch: int) -> list[Sequence[Samples]]:
        spans = [(stream, stream.epochs[epoch]) for stream in self.streams]
        if view == _IDS:
            return [list(stream.samples(span.start, span.stop)) for stream, span in spans]
        return [column(stream, view)[span.start : span.stop] for stream, span in spans]

    def keeps_its_batches(self, views: frozenset[View]) -> bool:
        def batches(view: View, epoch: int) -> set[frozenset[Hashable]]:
            return {frozenset(batch) for rank in self.order(view, epoch) for batch in rank}

        # Views of single rows cannot tell; a field that describes the whole batch is one.
        telling = [view for view in views if max(map(len, batches(view, 0))) > 1]
        later = range(1, self.count)
        return bool(telling) and all(batches(view, 0) == batches(view, epoch) for view in telling for epoch in later)


def _compare(one: _Epochs, epoch: int, other: _Epochs, other_epoch: int) -> _Change:
    changed, reordered, kept = set(), set(), set()
    labels_moved = False
    for view in one.views:
        before, after = one.order(view, epoch), other.order(view, other_epoch)
        samples, others = _distinct(view, before), _distinct(view, after)
        # A step count can end an epoch early, so only what both have counts.
        if all(first[: len(second)] == second[: len(first)] for first, second in zip(before, after, strict=True)):
            if samples:
                kept.add(view)
        else:
            changed.add(view)
            labels_moved |= not samples and view.source is Source.NUMBERS
            if samples and others and share_most(samples, others) and _moved(before, after, samples & others):
                reordered.add(view)
    if labels_moved:  # a dataset that shuffles by itself is always asked for the same indices
        kept.discard(INDICES)
    return _Change(frozenset(changed), frozenset(reordered), frozenset(kept))


def _moved(before: list[Sequence[Samples]], after: list[Sequence[Samples]], common: set[Hashable]) -> bool:
    """Rows that merely look different in one epoch are no new order."""
    one, other = (
        [list(dict.fromkeys(s for batch in rank for s in batch if s in common)) for rank in ranks]
        for ranks in (before, after)
    )
    return one != other


def _distinct(view: View, ranks: list[Sequence[Samples]]) -> set[Hashable] | None:
    """An epoch's samples. None if the view cannot tell them apart."""
    shares = [[sample for batch in rank for sample in batch] for rank in ranks]
    tells_apart = view in (_IDS, INDICES) or len(set(shares[0])) >= max(2, DISTINCT_IN_AN_ORDER * len(shares[0]))
    return set[Hashable]().union(*shares) if tells_apart else None
