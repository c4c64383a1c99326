"""Has the kernel confine a rank, and everything that it starts, before a script or a trainer runs.

With user namespaces, the rank moves into a file system in which its changes are redirected (`mounts.py`).
Landlock then refuses every write that would still reach the user's files (`landlock.py`).
"""

import fcntl
import json
import os
import posix
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..disk.journal import RunFolder
from ..disk.layers import leads_through_a_link, make_whiteout
from ..errors import SandboxError
from ..records.sandbox import DIVERTED, OVERLAY, REMOVED, EnteredSandbox, Sandbox, is_within
from . import landlock, mounts, namespaces
from .bounds import Bounds, known_caches

# The tree into which the fork server's imports were redirected. A library that is preloaded cannot make its
# folders again in a rank, yet it counts on them.
made_by_imports: list[str] = []


def enter_namespace(path: Path) -> None:
    """Moves a rank into its run's mount namespace, if the run uses overlays. `path` is the run's folder.

    This has to come first in a rank, while it still has one thread.
    """
    config, folder = RunFolder.opened(path)
    if config.sandbox is None or config.sandbox.confinement != "overlay":
        return
    # `confine` reports a failure, since the rank cannot yet.
    with suppress(OSError):
        if config.plan.collectives:
            namespaces.enter_together(folder.path / "namespace")
        else:  # these ranks are not all alive at once
            namespaces.enter_a_new_one()


def confine(sandbox: Sandbox | None, folder: RunFolder, unconfined_bounds: Callable[[], Bounds]) -> Bounds:
    """Has the kernel confine this process for good.

    Returns the bounds for the patches in Python, which have to know what the kernel takes care of.
    """
    if sandbox is None:
        raise SandboxError("the factory returned a script or a trainer, but in its first run it returned none")
    writable = [*sandbox.writable, *mounts.KERNEL_FOLDERS]
    bounds = unconfined_bounds()._replace(shared=f"{sandbox.shared_data}/{DIVERTED}", writable=writable)
    caches = known_caches()
    try:
        if sandbox.confinement == "overlay":
            # New files in a cache are redirected like all others, and the engine moves them there after the run.
            own_caches = [cache for cache in bounds.caches if is_within(cache, sandbox.writable)]
            bounds = bounds._replace(covered=_enter_overlay(sandbox, folder), caches=own_caches)
        if sandbox.confinement == "landlock" or landlock.version() >= landlock.VERSION_FOR_A_JOB:
            landlock.confine_process(bounds.open_to_programs)
    except OSError as error:
        raise SandboxError(f"the sandbox could not be set up, so the job was not started: {error}") from None
    folder.note_the_sandbox(EnteredSandbox(os.getcwd(), tuple(caches), tuple(bounds.covered)))
    for tree in (bounds.diverted, *made_by_imports):
        _make_folders_again(tree, bounds)
    return bounds


def _enter_overlay(sandbox: Sandbox, folder: RunFolder) -> list[str]:
    """Moves this rank onto the overlay mounts, and returns the folders that have one.

    The first rank of a namespace to get here mounts for all.
    """
    work = folder.path / f"mounts-{namespaces.owner()}"
    mount = partial(mounts.mount_sandbox, str(folder.overlay), f"{sandbox.shared_data}/{OVERLAY}", work)
    with namespaces.privileged(), open(work.with_suffix(".json"), "a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        if mounted := record.read():
            covered: list[str] = json.loads(mounted)
        else:
            covered = mount(sandbox.writable)
            json.dump(covered, record)
        mounts.change_root()
    return covered


def _make_folders_again(tree: str, bounds: Bounds) -> None:
    """Shows the job the folders that were redirected before it was confined, as a `Trainer` makes its `output_dir`."""
    for parent, subfolders, _ in os.walk(tree):
        subfolders[:] = [name for name in subfolders if name != REMOVED]
        path = parent.removeprefix(tree)
        if not path or os.path.isdir(path):
            continue
        if bounds.covered:
            with suppress(OSError):
                posix.mkdir(path)  # so native code sees it too
        if not os.path.isdir(path) and not leads_through_a_link(bounds.diverted, path):
            os.makedirs(bounds.diverted + path, exist_ok=True)


def try_the_overlay(folder: Path) -> None:
    """Sets up a sandbox and changes files in it, and raises if any step fails. It needs a process of its own.

    No version number tells whether it works: a container, AppArmor or the file system of TMPDIR can each rule it out.
    `folder` is an empty one in our scratch folder.
    """
    project, own = folder / "project", folder / "own"
    (project / "logs/old").mkdir(parents=True)
    own.mkdir()
    os.chdir(project)

    namespaces.enter_a_new_one()
    with namespaces.privileged():
        mounts.mount_sandbox(str(own / "upper"), str(own / "shared"), own / "work", [str(own)])
        mounts.change_root()

    # To replace a folder takes extended attributes, which not every file system has.
    os.rmdir("logs/old")
    os.rmdir("logs")
    os.mkdir("logs")
    make_whiteout(own / "whiteout")  # as restoring a checkpoint does
