"""An order's fingerprints, and where two sets of them part."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest

from xxhash import xxh32_hexdigest

from ..records.history import History
from ..records.lock import LockedEpoch, LockedOrder
from ..records.results import Result, failed, passed
from ..records.words import count

_MOST_MARKS = 128  # per epoch; in a longer one each mark covers several steps


def of(history: History, versions: Mapping[str, str], like: LockedOrder | None = None) -> LockedOrder:
    """With `like`, marks cover the same steps as there, so that they can be compared."""
    epochs = []
    for epoch in range(max(len(stream.epochs) for stream in history.streams)):
        keys = [s.keys[span.start : span.stop] for s in history.streams for span in s.epochs[epoch : epoch + 1]]
        batches = max(map(len, keys))
        size = like.epochs[epoch].steps_per_mark if like and epoch < len(like.epochs) else -(-batches // _MOST_MARKS)
        blocks = ([list(rank[start : start + size]) for rank in keys] for start in range(0, batches, size))
        epochs.append(LockedEpoch(batches, size, tuple(xxh32_hexdigest(repr(block).encode()) for block in blocks)))
    return LockedOrder("ids" if history.streams[0].has_ids else "batches", tuple(epochs), versions)


def compare(locked: LockedOrder, now: LockedOrder) -> Result:
    for epoch, (old, new) in enumerate(zip_longest(locked.epochs, now.epochs, fillvalue=LockedEpoch(0, 1, ()))):
        if (old.batches, old.marks) == (new.batches, new.marks):
            continue
        mark = next((at for at, pair in enumerate(zip_longest(old.marks, new.marks)) if pair[0] != pair[1]), 0)
        step = mark * old.steps_per_mark
        where = f"step {step}" if old.steps_per_mark == 1 else f"a step from {step} to {step + old.steps_per_mark - 1}"
        details = [_versions(locked.versions, now.versions)]
        if old.batches != new.batches:
            details.insert(0, f"epoch {epoch} had {count(old.batches, 'batch')} and now has {new.batches:,}")
        details.append("if the change is meant, run again with --dataorder-update-lock, and commit the lock")
        return failed(
            "changed", f"the order differs from its lock from epoch {epoch}, {where}", *details, epoch=epoch, step=step
        )
    return passed()


def _versions(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    changes = [
        f"{name} {then.get(name, 'absent')} -> {now.get(name, 'absent')}"
        for name in sorted({*then, *now})
        if then.get(name) != now.get(name)
    ]
    return (
        f"versions that differ: {', '.join(changes)}"
        if changes
        else "no package version differs: look at the code and the data"
    )
