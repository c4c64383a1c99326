"""After a resume on another layout, the epoch must hold exactly the samples that were still to come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

from ..records.history import Stream
from ..records.options import Allow
from ..records.results import Result, failed, inconclusive, passed
from ..records.warnings import InexactResume
from ..records.words import count, some
from .recurrence import counted
from .sharing import Gap, epoch_ids, global_batch, uneven
from .symptoms import first_difference

Steps = list[list[tuple[Hashable, ...]]]  # ids, by rank and step


@dataclass(frozen=True)
class Layouts:
    """One stream per group of replicas, before and after the change."""

    old: Sequence[Stream]
    starts: Sequence[int]
    new: Sequence[Stream]

    @cached_property
    def epoch(self) -> int:
        return self.old[0].locate(self.starts[0])[0]

    @cached_property
    def reenters(self) -> bool:
        """Whether the resumed run has any batch of the epoch that was cut."""
        return any(stream.labels[0] == self.old[0].labels[self.starts[0]] for stream in self.new if len(stream))

    @cached_property
    def owed(self) -> Steps:
        return [
            _steps(stream, cut, stream.epochs[self.epoch].stop)
            for stream, cut in zip(self.old, self.starts, strict=True)
        ]

    @cached_property
    def got(self) -> Steps:
        return _epoch_steps(self.new, 0) if self.reenters else [[]]

    @cached_property
    def whole(self) -> Counter[Hashable]:
        return epoch_ids(self.old, self.epoch)

    @property
    def padding(self) -> int:
        return self.whole.total() - len(self.whole)

    @cached_property
    def batch(self) -> int:
        """The new global batch. The rest of an epoch can be too short to show it."""
        return max(1, sum(max(map(len, stream.samples()), default=0) for stream in self.new))

    @property
    def later(self) -> list[tuple[int, int]]:
        """Each following epoch, as the reference and as the resumed run count it."""
        return [(old, new) for new, old in enumerate(range(self.epoch + 1, len(self.old[0].epochs)), self.reenters)]


def judge(layouts: Layouts, allow: Allow, in_order: bool, when: str) -> Result:
    if layouts.padding >= global_batch(layouts.old):
        return inconclusive(
            "ids repeat within an epoch of the reference, so there is no telling which are still to come"
        )
    rest = _rest_of_epoch(layouts, allow)
    result = (uneven(layouts.new) or _later_epochs(layouts)) if rest.ok else rest
    if result is None and in_order:
        result = _global_order(layouts)
    return replace(result, headline=f"{when}, {result.headline}") if result else rest


def _rest_of_epoch(layouts: Layouts, allow: Allow) -> Result:
    owed, came, batch, padding = counted(layouts.owed), counted(layouts.got), layouts.batch, layouts.padding
    seen = layouts.whole - owed
    unseen = Counter(sample for sample in owed if sample not in seen)
    # A reference that drops its tail never had those samples; they may stand in for others.
    strangers = [sample for sample in came if sample not in layouts.whole]
    left = len(unseen) + len(strangers)
    lost, again = list(unseen - came), came - unseen - Counter(strangers)

    last_steps = -(-len(lost) // global_batch(layouts.old))
    from_the_tail = set(lost) <= set(counted([steps[len(steps) - last_steps :] for steps in layouts.owed]))
    dropped = from_the_tail and not padding and not again and len(lost) in (left % len(layouts.new), left % batch)
    padded = not lost and again.total() < (batch if left % batch or padding else 1) + padding
    excused = len(lost) <= allow.lost and again.total() <= allow.repeated
    if excused and lost and not dropped and allow.lost >= owed.total():
        return inconclusive("allow= grants more lost samples than the epoch had left: use more data, or grant fewer")
    if dropped and not came and not excused:
        return inconclusive(
            f"the rest of epoch {layouts.epoch} is under one global batch, which may be dropped: use more samples"
        )
    if len(strangers) < max(batch, global_batch(layouts.old)) and (dropped or padded or excused):
        result = passed(f"{count(len(lost), 'sample')} dropped, {again.total():,} padded" if lost or again else "")
        return result if dropped or padded else result.with_warnings(InexactResume(len(lost), again.total()))
    examples = {"lost": lost, "seen twice": list(again), "unexpected": strangers}
    return failed(
        "skipped" if lost else "repeated",
        f"the rest of epoch {layouts.epoch} silently loses {count(len(lost), 'sample')} and repeats {again.total():,}",
        *(f"{what}: {some(ids)}" for what, ids in examples.items() if ids),
        epoch=layouts.epoch,
        step=layouts.old[0].locate(layouts.starts[0])[1],
    )


def _later_epochs(layouts: Layouts) -> Result | None:
    for old, new in layouts.later:
        expected = epoch_ids(layouts.old, old)
        gap = Gap.between(expected, epoch_ids(layouts.new, new))
        exact = not layouts.padding and expected == layouts.whole and expected.total() % layouts.batch == 0
        if max(gap.missing, gap.surplus) >= (1 if exact else max(layouts.batch, global_batch(layouts.old))):
            headline = f"epoch {old} has {count(gap.missing, 'sample')} missing and {gap.surplus:,} too many"
            return failed("skipped" if gap.missing else "repeated", headline, epoch=old, step=0)
    if len(layouts.new[0].epochs) > len(layouts.later) + layouts.reenters:
        return failed("overran", "the job goes on past its last epoch")
    return None


def _global_order(layouts: Layouts) -> Result | None:
    epochs = [(layouts.epoch, layouts.owed, layouts.got)]
    epochs += [(old, _epoch_steps(layouts.old, old), _epoch_steps(layouts.new, new)) for old, new in layouts.later]
    for epoch, expected, got in epochs:
        if differs := _order_differs(expected, got, max(0, counted(expected).total() - layouts.padding)):
            return failed(
                "reshuffled", f"epoch {epoch} has the right samples in another global order", differs, epoch=epoch
            )
    return None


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
    return list(stream.samples(start, stop))


def _epoch_steps(streams: Sequence[Stream], epoch: int) -> Steps:
    return [_steps(stream, span.start, span.stop) for stream in streams for span in stream.epochs[epoch : epoch + 1]]
