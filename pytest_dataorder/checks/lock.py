"""The `lock` check: the data order must match the lock file that was committed beside the test.

With `--dataorder-update-lock` it writes the entry instead. `disk/lockfile.py` reads and writes the file, and
`compare/fingerprints.py` makes and compares its entries.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..compare import fingerprints
from ..compare.scripts import epochs
from ..disk import lockfile
from ..planning.runs import Blocked
from ..planning.trial import Trial
from ..records.history import History
from ..records.lock import LockedOrder
from ..records.results import Evidence, Result, inconclusive, passed
from ..records.training import Counting
from ..subject import libraries
from .base import Check

_UPDATE = "run again with --dataorder-update-lock, and commit the file"


class Lock(Check):
    name = "lock"
    in_all = False
    announces_pass = True

    def judge(self, trial: Trial) -> Result:
        if trial.subject.path is None:
            return inconclusive("the factory has no source file for a lock to lie beside")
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
    if locked is None:
        return inconclusive(f"{path} has no lock for {name}" if path.exists() else f"{path} is missing", _UPDATE)
    order = _order(trial.with_gpu(locked.gpu))
    current = fingerprints.of(order, versions, like=locked)
    if locked.by != current.by:
        return inconclusive(
            f"the lock holds {locked.by} and the test now gives {current.by}, as ids= was added or removed", _UPDATE
        )
    return fingerprints.compare(locked, current).with_evidence(Evidence(batches=order.batch_count))


def _update(trial: Trial, path: Path, name: str, locked: LockedOrder | None, versions: Mapping[str, str]) -> Result:
    """Stores the current order under `name`, unless it differs between runs or is already locked."""
    current = fingerprints.of(_order(trial), versions)
    if fingerprints.of(epochs.without_inferred_epochs(trial.reference.history), versions) != current:
        return inconclusive("the order differs from run to run, so it cannot be locked; see the repeat check")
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
