"""Tries out the overlay sandbox in a process of its own. It exits with an error if any step fails.

No version number tells whether it works: a container, AppArmor or the file system of TMPDIR can each rule it out.
"""

import os
from pathlib import Path

from ..disk.layers import make_whiteout
from . import mounts, namespaces


def try_the_overlay(folder: Path) -> None:
    """Sets up a sandbox and changes files in it. `folder` is an empty one in our scratch folder."""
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
