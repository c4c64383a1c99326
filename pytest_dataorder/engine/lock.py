"""The `lock` check: the order is the one that was committed."""

from __future__ import annotations

from .. import libraries
from ..checks import lock
from ..report import Result, inconclusive, passed
from . import lockfile
from .trial import Reference, Trial

_UPDATE = "run pytest --dataorder-update-lock and commit the file"


def check(trial: Trial, reference: Reference) -> Result:
    subject = trial.runner.subject
    if subject.path is None:
        return inconclusive("the factory has no source file for a lock to lie beside")
    path = lockfile.path_beside(subject.path)
    name = subject.name if trial.cell.id in subject.name else f"{subject.name}[{trial.cell.id}]"
    versions = libraries.versions(module.partition(".")[0] for module in libraries.used_by(subject.module))
    # The run that never saves, so that choosing other checks cannot change the fingerprints.
    plain = trial.runner.run(trial.plain)
    now = lock.fingerprint(plain, versions)
    try:
        locked = lockfile.read(path).get(name)
        if trial.runner.session.settings.update_lock:
            if lock.fingerprint(reference.history, versions) != now:
                return inconclusive("the order differs from run to run, so it cannot be locked; see the repeat check")
            if locked and (locked.by, locked.epochs) == (now.by, now.epochs):
                return passed()
            lockfile.store(path, name, now)
            return passed(f"wrote {path.name}")
    except lockfile.Unreadable as error:
        return inconclusive(str(error))
    except OSError as error:
        return inconclusive(f"cannot use {path}: {error.strerror}")
    if locked is None:
        return inconclusive(f"{path} has no lock for {name}" if path.exists() else f"{path} is missing", _UPDATE)
    if locked.by != now.by:
        return inconclusive(
            f"the lock holds {locked.by} and the test now gives {now.by}, as ids= was added or removed", _UPDATE
        )
    return lock.compare(locked, lock.fingerprint(plain, versions, like=locked))
