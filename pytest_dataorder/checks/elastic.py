"""After a resume on another layout, the epoch must hold exactly the samples that were still to come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import zip_longest

from ..history import History, Stream
from ..options import Allow
from ..report import Result, failed, passed
from ..words import count, some
from .partition import Gap, Groups, epoch_ids, global_batch, leaders, uneven
from .symptoms import first_difference

Steps = list[list[tuple[Hashable, ...]]]  # ids, by rank and step


def judge(
    reference: History,
    groups: Groups,
    cuts: Sequence[int],
    resumed: History,
    new_groups: Groups,
    allow: Allow,
    in_order: bool,
    when: str,
) -> Result:
    old, new = leaders(reference, groups), leaders(resumed, new_groups)
    epoch, step = old[0].locate(cuts[0])
    old_cuts = [cuts[group[0]] for group in groups]
    owed = [_steps(stream, cut, stream.epochs[epoch].stop) for stream, cut in zip(old, old_cuts, strict=True)]
    goes_on = [bool(stream.epochs) and stream.labels[0] == old[0].labels[cuts[0]] for stream in new]
    got = [_steps(stream, 0, stream.epochs[0].stop) if on else [] for stream, on in zip(new, goes_on, strict=True)]

    whole = epoch_ids(old, epoch)
    seen = whole - _counted(owed)
    unseen = Counter(sample for sample in _counted(owed) if sample not in seen)
    padding = whole.total() - len(whole)
    came = _counted(got)
    # A reference that drops its tail never had those samples; they may stand in for others.
    strangers = [sample for sample in came if sample not in whole]
    batch = sum(max((len(ids) for ids in steps), default=0) for steps in got) or global_batch(old)
    batch = max(batch, global_batch(new))
    left = len(unseen) + len(strangers)
    lost, again = list(unseen - came), came - unseen - Counter(strangers)
    dropped = not padding and not again and len(lost) in (left % len(new), left % batch)
    padded = not lost and again.total() < (batch if left % batch or padding else 1) + padding
    excused = len(lost) <= allow.lost and again.total() <= allow.repeated
    if len(strangers) >= max(batch, global_batch(old)) or not (dropped or padded or excused):
        return failed(
            "skipped" if lost else "repeated",
            f"{when}, the rest of epoch {epoch} silently loses {count(len(lost), 'sample')} and repeats {again.total():,}",
            *(
                f"{what}: {some(ids)}"
                for what, ids in (("lost", lost), ("seen twice", list(again)), ("unexpected", strangers))
                if ids
            ),
            epoch=epoch,
            step=step,
        )
    if result := uneven(new):
        return failed("uneven", f"{when}, ranks get unequal numbers of batches", result.headline, rank=result.rank)

    later = range(epoch + 1, len(old[0].epochs))
    skipped_epochs = int(any(goes_on))
    for index, number in enumerate(later, skipped_epochs):
        gap = Gap.between(epoch_ids(old, number), epoch_ids(new, index))
        exact = not padding and whole.total() % batch == 0 and epoch_ids(old, number) == whole
        if max(gap.missing, gap.surplus) >= (1 if exact else max(batch, global_batch(old))):
            headline = f"{when}, epoch {number} has {count(gap.missing, 'sample')} missing and {gap.surplus:,} too many"
            return failed("skipped" if gap.missing else "repeated", headline, epoch=number, step=0)
    if len(new[0].epochs) > len(later) + skipped_epochs:
        return failed("overran", f"{when}, the job goes on past its last epoch")
    if in_order:
        pairs = [(epoch, owed, got)] + [
            (number, _epoch_steps(old, number), _epoch_steps(new, index))
            for index, number in enumerate(later, skipped_epochs)
        ]
        for number, expected, actual in pairs:
            if differs := _order_differs(expected, actual, max(0, _counted(expected).total() - padding)):
                return failed(
                    "reshuffled",
                    f"{when}, epoch {number} has the right samples in another global order",
                    differs,
                    epoch=number,
                )
    return passed(f"{count(len(lost), 'sample')} dropped, {again.total():,} padded" if lost or again else "")


def _order_differs(expected: Steps, got: Steps, length: int) -> str | None:
    """Ranks take a step's samples either in turns or in blocks; it has to hold under one of the two."""
    for flatten in (_in_turns, _in_blocks):
        before, after = flatten(expected)[:length], flatten(got)[:length]
        at = first_difference(before[: len(after)], after)
        if at is None:
            return None
    return f"from sample {at} on, expected {some(before[at:])}, got {some(after[at:])}"


def _in_turns(steps: Steps) -> list[Hashable]:
    by_rank = ([sample for ids in rank for sample in ids] for rank in steps)
    return [sample for turn in zip_longest(*by_rank) for sample in turn if sample is not None]


def _in_blocks(steps: Steps) -> list[Hashable]:
    return [sample for step in zip_longest(*steps, fillvalue=()) for ids in step for sample in ids]


def _steps(stream: Stream, start: int, stop: int) -> list[tuple[Hashable, ...]]:
    return [batch.ids or () for batch in stream.between(start, stop)]


def _epoch_steps(streams: Sequence[Stream], epoch: int) -> Steps:
    return [_steps(stream, stream.epochs[epoch].start, stream.epochs[epoch].stop) for stream in streams]


def _counted(steps: Steps) -> Counter[Hashable]:
    return Counter(sample for rank in steps for ids in rank for sample in ids)
