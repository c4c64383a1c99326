"""The order must be the one that was committed."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..compare import fingerprints
from ..compare.scripts import epochs
from ..disk import lockfile
from ..model.results import Result, inconclusive, passed
from ..model.training import Counting
from ..planning.trial import Trial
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
            return _judge(replace(trial, counting=Counting(as_locked=trial.scout.is_script)), path)
        except lockfile.Unreadable as error:
            return inconclusive(str(error))
        except OSError as error:
            return inconclusive(f"cannot use {path}: {error.strerror}")

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _judge(trial: Trial, path: Path) -> Result:
    subject = trial.subject
    shared = subject.name if trial.cell.id in subject.name else f"{subject.name}[{trial.cell.id}]"
    versions = libraries.versions(module.partition(".")[0] for module in libraries.used_by(subject.module))
    # The scout never saves, so choosing other checks cannot change its fingerprints.
    # A script's epochs are inferred, and a lock must not depend on how.
    scout, reference = epochs.unnamed(trial.scout), epochs.unnamed(trial.reference.history)
    now, entries = fingerprints.of(scout, versions), lockfile.read(path)
    name = f"{subject.name} #{subject.namesakes + 1}[{trial.cell.id}]" if subject.namesakes else shared
    locked = entries.get(name)
    if trial.settings.update_lock:
        if fingerprints.of(reference, versions) != now:
            return inconclusive("the order differs from run to run, so it cannot be locked; see the repeat check")
        if locked and (locked.by, locked.epochs) == (now.by, now.epochs):
            return passed()
        lockfile.store(path, name, now)
        return passed(f"wrote {path.name}")
    locked = locked or entries.get(shared)  # a lock may have one entry for all namesakes
    if locked is None:
        return inconclusive(f"{path} has no lock for {name}" if path.exists() else f"{path} is missing", _UPDATE)
    if locked.by != now.by:
        return inconclusive(
            f"the lock holds {locked.by} and the test now gives {now.by}, as ids= was added or removed", _UPDATE
        )
    return fingerprints.compare(locked, fingerprints.of(scout, versions, like=locked))
