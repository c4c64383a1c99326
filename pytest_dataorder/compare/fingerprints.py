"""Fingerprints a run's data order, and finds the first step at which two sets of fingerprints differ.

The `lock` check stores the result of `of` in a lock file, and later passes it to `compare`. A mark is the hash of one
or more steps on all ranks. Stored locks depend on exactly how it is computed.
"""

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
    """Fingerprints a run. With `like`, the marks cover the same steps as in that lock, so the two can be compared."""
    epochs = []
    for epoch in range(max(len(stream.epochs) for stream in history.streams)):
        keys_by_rank = []
        for stream in history.streams:
            if epoch < len(stream.epochs):
                span = stream.epochs[epoch]
                keys_by_rank.append(stream.keys[span.start : span.stop])
        batches = max(map(len, keys_by_rank))
        if like and epoch < len(like.epochs):
            steps_per_mark = like.epochs[epoch].steps_per_mark
        else:
            steps_per_mark = -(-batches // _MOST_MARKS)  # rounded up
        marks = []
        for start in range(0, batches, steps_per_mark):
            block = [list(keys[start : start + steps_per_mark]) for keys in keys_by_rank]
            marks.append(xxh32_hexdigest(repr(block).encode()))
        epochs.append(LockedEpoch(batches, steps_per_mark, tuple(marks)))
    return LockedOrder("ids" if history.streams[0].has_ids else "batches", tuple(epochs), versions)


def compare(locked: LockedOrder, now: LockedOrder) -> Result:
    """Fails at the first epoch that differs from the lock, and lists the package versions that have changed."""
    for epoch, (old, new) in enumerate(zip_longest(locked.epochs, now.epochs, fillvalue=LockedEpoch(0, 1, ()))):
        if (old.batches, old.marks) == (new.batches, new.marks):
            continue
        mark_pairs = enumerate(zip_longest(old.marks, new.marks))
        mark = next((index for index, (old_mark, new_mark) in mark_pairs if old_mark != new_mark), 0)
        step = mark * old.steps_per_mark
        where = f"step {step}" if old.steps_per_mark == 1 else f"a step from {step} to {step + old.steps_per_mark - 1}"
        details = [_describe_versions(locked.versions, now.versions)]
        if old.batches != new.batches:
            details.insert(0, f"epoch {epoch} had {count(old.batches, 'batch')} and now has {new.batches:,}")
        details.append("if the change is meant, run again with --dataorder-update-lock, and commit the lock")
        return failed(
            "changed", f"the order differs from its lock from epoch {epoch}, {where}", *details, epoch=epoch, step=step
        )
    return passed()


def _describe_versions(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    changes = [
        f"{name} {then.get(name, 'absent')} -> {now.get(name, 'absent')}"
        for name in sorted({*then, *now})
        if then.get(name) != now.get(name)
    ]
    if changes:
        return f"versions that differ: {', '.join(changes)}"
    return "no package version differs: look at the code and the data"
