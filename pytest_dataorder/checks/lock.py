"""The `lock` check: the data order must match the lock file that was committed beside the test.

With `--dataorder-update-lock` it writes the entry instead. `disk/lockfile.py` reads and writes the file. An entry holds
marks, each of which is the hash of one or more steps.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from xxhash import xxh32_hexdigest

from ..disk import lockfile
from ..records.history import History
from ..records.lock import LockedEpoch, LockedOrder
from ..records.options import REAL
from ..records.results import Evidence, Result, failed, inconclusive, passed
from ..records.training import Counting
from ..records.warnings import LockHasFewerRanks
from ..records.words import count
from ..subject import libraries
from .base import Check
from .batches import epochs
from .runs.requests import Blocked
from .runs.trial import Trial

_UPDATE = "run again with --dataorder-update-lock, and commit the file"


class Lock(Check):
    name = "lock"
    in_all = False
    announces_pass = True

    def judge(self, trial: Trial) -> Result:
        if trial.subject.path is None:
            return inconclusive("a lock lies beside the test's source file, and this function has none")
        path = lockfile.path_beside(trial.subject.path)
        try:
            return _judge(replace(trial, counting=Counting(as_locked=trial.discovery_run.is_script)), path)
        except lockfile.Unreadable as error:
            return inconclusive(str(error))
        except OSError as error:
            return inconclusive(f"cannot use {path}: {error.strerror}")

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _judge(trial: Trial, path: Path) -> Result:
    """Compares the order with this cell's entry in the lock file at `path`, or updates that entry."""
    subject = trial.subject
    shared_name = subject.name if trial.cell.id in subject.name else f"{subject.name}[{trial.cell.id}]"
    versions = libraries.versions(module.partition(".")[0] for module in libraries.used_by(subject.module))
    name = (
        f"{subject.name} #{subject.lock_entry_index + 1}[{trial.cell.id}]" if subject.lock_entry_index else shared_name
    )
    entries = lockfile.read(path)
    if trial.settings.update_lock:
        return _update(trial, path, name, entries.get(name), versions)
    locked = entries.get(name) or entries.get(shared_name)  # tests of the same name may share one entry
    if locked is None and (fewer := _on_fewer_ranks(trial, entries)):
        return _judge(fewer, path).with_warnings(LockHasFewerRanks(fewer.cell.ranks))
    if locked is None:
        return inconclusive(f"{path} has no lock for {name}" if path.exists() else f"{path} is missing", fix=_UPDATE)
    if locked.gpu == REAL and trial.options.gpu != REAL:
        return inconclusive(
            "the lock was written on a real GPU, and those are used only on request",
            fix=f'add gpu="real", or {_UPDATE}',
        )
    order = _order(trial.with_gpu(locked.gpu))
    current = fingerprint(order, versions, like=locked)
    if locked.by != current.by:
        return inconclusive(
            f"the lock holds {locked.by} and the test now gives {current.by}, as ids= was added or removed", fix=_UPDATE
        )
    return compare_orders(locked, current).with_evidence(Evidence(batches=order.batch_count))


def _on_fewer_ranks(trial: Trial, entries: Mapping[str, LockedOrder]) -> Trial | None:
    """Returns the trial on the ranks for which a command has a lock, if its launcher now says that it starts more.

    That number can depend on the machine: on its GPUs, or on accelerate's default config.
    """
    if not trial.subject.is_a_script or len(trial.options.ranks) > 1:
        return None
    for ranks in range(trial.cell.ranks - 1, 0, -1):
        cell = replace(trial.cell, ranks=ranks)
        if f"{trial.subject.name}[{cell.id}]" in entries:
            return replace(trial, cell=cell)
    return None


def _update(trial: Trial, path: Path, name: str, locked: LockedOrder | None, versions: Mapping[str, str]) -> Result:
    """Stores the current order under `name`, unless it differs between runs or is already locked."""
    current = fingerprint(_order(trial), versions)
    if fingerprint(epochs.without_inferred_epochs(trial.reference.history), versions) != current:
        return inconclusive("the order differs from run to run, so it cannot be locked", fix="see the repeat check")
    current = replace(current, gpu=trial.options.gpu)
    evidence = Evidence(batches=trial.reference.history.batch_count)
    if locked and replace(locked, versions=versions) == current:
        return passed(evidence=evidence)
    lockfile.store(path, name, current)
    return passed(f"wrote {path.name}", evidence=evidence)


def _order(trial: Trial) -> History:
    """Returns the history to lock, which is that of the discovery run without its inferred epochs.

    That run never saves, so the choice of other checks cannot change it. A lock must also not depend on how epochs are
    inferred.
    """
    if trial.obstacle:
        raise Blocked(trial.obstacle)
    return epochs.without_inferred_epochs(trial.discovery_run)


_MOST_MARKS = 128  # per epoch; in a longer one each mark covers several steps


def fingerprint(history: History, versions: Mapping[str, str], like: LockedOrder | None = None) -> LockedOrder:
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


def compare_orders(locked: LockedOrder, now: LockedOrder) -> Result:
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
        return failed(
            "changed", f"the first batch that differs is at {where} of epoch {epoch}", *details, epoch=epoch, step=step
        )
    return passed()


def _describe_versions(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    changes = [
        f"{name} {then.get(name, 'absent')} -> {now.get(name, 'absent')}"
        for name in sorted({*then, *now})
        if then.get(name) != now.get(name)
    ]
    if changes:
        return f"these versions have changed: {', '.join(changes)}"
    return "no package has changed its version, so look at the code and the data"
