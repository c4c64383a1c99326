"""Checks that a shuffle changes with the epoch and with the seed.

The `variety` check calls `judge` with two runs that differ in their seed. If every epoch has the same order, it runs
the job again with `set_epoch` delivered to every part of the loader, and passes that run to `stuck` and
`idle_shuffles`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from math import comb

from ...records.history import INDICES, History, Samples, Source, Stream, View
from ...records.options import Allow
from ...records.results import Result, failed, passed
from ...records.warnings import BatchesKeepTheirMembers, RanksKeepTheirSamples, ShuffleHasNoEffect
from ..batches.samples import column, share_most
from ..batches.sharing import Groups, leaders
from ..thresholds import CHANCE, DISTINCT_IN_AN_ORDER, FEWEST_SAMPLES
from .blocks import Blocks

_IDS = View(Source.NUMBERS, "")
_ADVICE = (
    "mix the epoch into the shuffle's seed, through set_epoch(epoch) before each epoch if the loader has that. "
    "If one fixed order is meant, add skip='variety'"
)


def judge(
    run: History, reseeded: History, groups: Groups, shuffled: bool | None, allow: Allow, workers: int = 0
) -> Result:
    """Compares the order between the epochs of `run`, and between `run` and `reseeded`, which has another seed.

    `shuffled` is what the user declared, or None if they did not say. `workers` is the number that the cell asks for.
    """
    ours = _Epochs(leaders(run, groups))
    theirs = _Epochs(leaders(reseeded, groups))
    by_epoch = ours.by_epoch
    by_seed = _Change.over([_compare(ours, epoch, theirs, epoch) for epoch in range(min(ours.count, theirs.count))])
    # Out-of-order workers reorder anything, so with them a new order does not prove a shuffle.
    order_counts = not allow.order

    if shuffled is False and order_counts:
        for change, what in ((by_epoch, "epoch"), (by_seed, "seed")):
            if change.reordered or change.changed & {_IDS, INDICES}:
                return failed(
                    "shuffled",
                    f"the order changes with the {what}, although shuffled=False",
                    epoch=int(what == "epoch"),
                )
    if ours.count > 1 and not by_epoch.reordered:
        is_only_permuted = by_seed.changed and by_seed.changed <= by_seed.permuted
        is_stuck = by_epoch.kept & by_seed.reordered or (is_only_permuted and not by_epoch.changed)
        if is_stuck and order_counts and shuffled is not False:
            return failed(
                "same-every-epoch", "the data is shuffled, but every epoch has the same order", fix=_ADVICE, epoch=1
            )
        if shuffled and by_epoch.is_fixed:
            return failed(
                "same-every-epoch", f"every epoch has the same order{by_epoch.caveat}, although shuffled=True", epoch=1
            )
    if not by_seed.reordered and shuffled and by_seed.is_fixed:
        return failed(
            "seed-ignored", f"another seed gives the same order{by_seed.caveat}, although shuffled=True", epoch=0
        )
    if not by_seed.changed and by_epoch.reordered and order_counts and "seed" in run.read:
        return failed(
            "seed-ignored",
            "the code reads job.seed and the epochs are shuffled, yet another seed gives the same order",
            epoch=0,
        )
    if by_epoch.reordered and order_counts:
        return _judge_a_shuffle(ours, theirs, workers)
    # A script's epochs may be visible only once its samples can be identified.
    may_hide = bool(by_epoch.changed) or (run.is_script and ours.count == 1 and INDICES not in ours.views)
    return passed(samples_unidentified=order_counts and may_hide and not run.streams[0].has_ids)


def _judge_a_shuffle(ours: _Epochs, theirs: _Epochs, workers: int) -> Result:
    """Judges a job whose order changes between some epochs. `theirs` is the run with another seed."""
    if pair := _epochs_in_one_order(ours, theirs, workers):
        return failed(
            "same-every-epoch",
            f"the data is shuffled, but epochs {pair[0]} and {pair[1]} have the same order",
            fix="give each epoch's shuffle its own seed, and call set_epoch(epoch) before that epoch's iterator starts",
            epoch=pair[1],
        )
    result = passed()
    if ours.keeps_its_batches(ours.by_epoch.reordered):
        result = result.with_warnings(BatchesKeepTheirMembers())
    if ours.ranks_keep_their_samples and theirs.ranks_keep_their_samples:
        result = result.with_warnings(RanksKeepTheirSamples())
    return result


def _epochs_in_one_order(ours: _Epochs, theirs: _Epochs, workers: int) -> tuple[int, int] | None:
    """Returns the first two epochs that have the same order, if chance cannot explain that."""
    # Chance picks other epochs with another seed, and a bug picks the same ones.
    if not ours.pairs_in_one_order or ours.pairs_in_one_order != theirs.pairs_in_one_order:
        return None
    loader_workers = ours.streams[0].facts.workers
    if loader_workers is not None:
        workers = loader_workers
    blocks_by_view = []
    for view in ours.by_epoch.reordered:
        epochs = [ours.order(view, epoch) for epoch in range(ours.count)]
        # A sampler shuffles the indices for all workers at once.
        blocks_by_view.append(Blocks(epochs, workers=1 if view == INDICES else max(1, workers)))
    for pair in ours.pairs_in_one_order:
        orders = max(min(map(blocks.possible_orders, pair)) for blocks in blocks_by_view)
        if comb(ours.count, 2) / orders < CHANCE:  # any pair of epochs could have met by chance
            return pair
    return None


def has_one_order(run: History, groups: Groups) -> bool:
    """True if the run has several epochs, and all of them have the same order."""
    epochs = _Epochs(leaders(run, groups))
    return epochs.count > 1 and not epochs.by_epoch.reordered and epochs.by_epoch.is_fixed


def stuck(told: History, groups: Groups) -> Result | None:
    """Returns a failure if the order starts to change once `set_epoch` reaches every part of the loader.

    `told` is the run in which it was delivered. Without that, the job had the same order in every epoch.
    """
    if told.fault:
        return None
    change = _Epochs(leaders(told, groups)).by_epoch
    if change.reordered or change.changed & {_IDS, INDICES}:
        headline = "every epoch has the same order, which changes once we call set_epoch on each part of the loader"
        return failed("same-every-epoch", headline, fix=_ADVICE, epoch=1)
    return None


def idle_shuffles(told: History) -> Iterator[ShuffleHasNoEffect]:
    """Yields a warning for each shuffle that ran for every epoch, in a run whose order never changed.

    It is only a warning because the shuffle may belong to another loader.
    """
    stream = told.streams[0]
    for shuffle, times in stream.facts.shuffles.items():
        if times >= len(stream.epochs) and shuffle.size >= max(FEWEST_SAMPLES, len(stream.epochs[0])):
            yield ShuffleHasNoEffect(shuffle.place, shuffle.size)


@dataclass(frozen=True)
class _Change:
    """How the order differs between epochs, under each view: the ids, or else the indices and each field."""

    changed: frozenset[View]
    reordered: frozenset[View]  # changed, and holds the same samples
    kept: frozenset[View]  # unchanged, and tells samples apart
    permuted: frozenset[View]  # changed, and has each row as often as before, even if many rows are equal

    @classmethod
    def over(cls, changes: list[_Change]) -> _Change:
        """Merges several comparisons. A view counts as kept only if it changed in none of them."""
        changed = frozenset[View]().union(*(change.changed for change in changes))
        reordered = frozenset[View]().union(*(change.reordered for change in changes))
        kept = frozenset[View]().union(*(change.kept for change in changes))
        permuted = frozenset[View]().union(*(change.permuted for change in changes))
        return cls(changed, reordered, kept - changed, permuted)

    @property
    def is_fixed(self) -> bool:
        """True if nothing changed, or if a view that tells samples apart kept its order."""
        return not self.changed or bool(self.kept)

    @property
    def caveat(self) -> str:
        """A remark for the headline that names the view which kept its order. It is empty if no view changed."""
        if not self.changed:
            return ""
        view = min(self.kept, key=lambda view: ("[*]" in view.field, view))
        basis = f"field `{view.field}`" if view.field else "the indices"
        return f" (going by {basis}, since there is no ids= function)"


class _Epochs:
    """The order of the samples in each epoch of one run."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self.streams = streams
        self.count = min(len(stream.epochs) for stream in streams)
        inferred = [view for view in streams[0].views if view.source is not Source.TOKENS]
        self.views = [_IDS] if streams[0].has_ids else inferred

    @cached_property
    def by_epoch(self) -> _Change:
        """How the later epochs differ from the first."""
        return _Change.over([_compare(self, 0, self, epoch) for epoch in range(1, self.count)])

    @cached_property
    def pairs_in_one_order(self) -> list[tuple[int, int]]:
        """The pairs of epochs that have the same order, under a view that shows other epochs to be shuffled."""
        candidates: set[tuple[int, int]] = set()
        for view in self.by_epoch.reordered:
            # There may be hundreds of epochs, so only those that begin with the same batch are compared.
            by_first_batch = defaultdict[Samples, list[int]](list)
            for epoch in range(self.count):
                for first_batch in self.order(view, epoch)[0][:1]:
                    by_first_batch[first_batch].append(epoch)
            for epochs in by_first_batch.values():
                candidates.update(combinations(epochs, 2))
        pairs = []
        for earlier, later in sorted(candidates):
            change = _compare(self, earlier, self, later)
            if change.kept & self.by_epoch.reordered and not change.reordered:
                pairs.append((earlier, later))
        return pairs

    @cached_property
    def ranks_keep_their_samples(self) -> bool:
        """True if there are several ranks, and the shuffle never moves a sample from one of them to another."""
        if len(self.streams) < 2:
            return False
        for view in self.by_epoch.reordered:
            shares: list[set[Hashable]] = [set() for _ in self.streams]
            for epoch in range(self.count):
                for share, batches in zip(shares, self.order(view, epoch), strict=True):
                    share.update(*batches)
            if sum(map(len, shares)) == len(set[Hashable]().union(*shares)):
                return True
        return False

    def order(self, view: View, epoch: int) -> list[Sequence[Samples]]:
        """Returns each rank's batches in an epoch, under a view."""
        spans = [(stream, stream.epochs[epoch]) for stream in self.streams]
        if view == _IDS:
            return [list(stream.samples(span.start, span.stop)) for stream, span in spans]
        return [column(stream, view)[span.start : span.stop] for stream, span in spans]

    def digests(self, epoch: int) -> list[Sequence[int]]:
        """Returns the digests of each rank's batches in an epoch."""
        return [stream.digests[stream.epochs[epoch].start : stream.epochs[epoch].stop] for stream in self.streams]

    def keeps_its_batches(self, views: frozenset[View]) -> bool:
        """True if every epoch has the same batches, so that the shuffle never mixes samples between batches."""

        def batches(view: View, epoch: int) -> set[frozenset[Hashable]]:
            return {frozenset(batch) for rank in self.order(view, epoch) for batch in rank}

        # A view with one row per batch cannot show this. A field that describes the whole batch is such a view.
        telling = [view for view in views if max(map(len, batches(view, 0))) > 1]
        later = range(1, self.count)
        return bool(telling) and all(batches(view, 0) == batches(view, epoch) for view in telling for epoch in later)


def _compare(run: _Epochs, epoch: int, other: _Epochs, other_epoch: int) -> _Change:
    """Compares an epoch of `run` with an epoch of `other`, which may be the same run."""
    changed, reordered, kept, permuted = set(), set(), set(), set()
    labels_moved = False
    for view in run.views:
        before, after = run.order(view, epoch), other.order(view, other_epoch)
        samples, others = _distinct(view, before), _distinct(view, after)
        if not all((*before, *after)):
            # A long run stops recording rows. The digests of its batches still show whether anything changed.
            if not _start_alike(run.digests(epoch), other.digests(other_epoch)):
                changed.add(view)
        elif _start_alike(before, after):
            if samples:
                kept.add(view)
        else:
            changed.add(view)
            labels_moved |= not samples and view.source is Source.NUMBERS
            if samples and others and share_most(samples, others) and _moved(before, after, samples & others):
                reordered.add(view)
            if _counted(before) == _counted(after):
                permuted.add(view)
    if labels_moved:  # a dataset that shuffles by itself is always asked for the same indices
        kept.discard(INDICES)
    return _Change(frozenset(changed), frozenset(reordered), frozenset(kept), frozenset(permuted))


def _start_alike(before: Sequence[Sequence[object]], after: Sequence[Sequence[object]]) -> bool:
    """Compares each rank's batches. A step count can end an epoch early, so only what both have counts."""
    return all(first[: len(second)] == second[: len(first)] for first, second in zip(before, after, strict=True))


def _counted(ranks: list[Sequence[Samples]]) -> Counter[Hashable]:
    return Counter(sample for batches in ranks for batch in batches for sample in batch)


def _moved(before: list[Sequence[Samples]], after: list[Sequence[Samples]], common: set[Hashable]) -> bool:
    """True if the samples that both epochs have come in another order.

    The rest are left out, because rows that merely look different in one epoch do not make a new order.
    """

    def order(batches: Sequence[Samples]) -> list[Hashable]:
        return list(dict.fromkeys(sample for batch in batches for sample in batch if sample in common))

    return list(map(order, before)) != list(map(order, after))


def _distinct(view: View, ranks: list[Sequence[Samples]]) -> set[Hashable] | None:
    """Returns the distinct samples of an epoch, or None if the view cannot tell them apart."""
    shares = [list(chain.from_iterable(batches)) for batches in ranks]
    tells_apart = view in (_IDS, INDICES) or len(set(shares[0])) >= max(2, DISTINCT_IN_AN_ORDER * len(shares[0]))
    return set[Hashable]().union(*shares) if tells_apart else None
