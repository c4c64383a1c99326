"""What the engine and the ranks tell each other about the sandbox of a script or a trainer."""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

# How far this kernel can protect the user's files:
# "overlay" redirects the writes of any program, "landlock" can only refuse them, and "none" can do neither.
Confinement = Literal["overlay", "landlock", "none"]

# Writes outside {dir} land in these folders of a run's home, which is the folder that holds its output folder.
# Each mirrors the file system from its root.
DIVERTED = "diverted"  # what we redirected in Python
OVERLAY = "overlay"  # what the kernel redirected: the upper layer of the overlay mounts
LAYERS = DIVERTED, OVERLAY
REMOVED = ".dataorder-removed"  # in a redirected folder, it holds an empty folder for each name that is gone
DATA_FILES = "data-files"  # in a run's folder: the paths that data code made, each ended by a zero byte
OFFLINE_PROGRAMS = "offline-programs"  # in a run's folder: a mark for each program that was kept off the network


class Sandbox(NamedTuple):
    """The sandbox that a run is to enter."""

    confinement: Confinement
    writable: tuple[str, ...]  # our own scratch folders
    shared_data: str  # has the same layers as a run's home, and holds the data that the check's first run built
    allows_unconfined: bool  # any command may run, even if the kernel protects nothing


class EnteredSandbox(NamedTuple):
    """What a rank knew as it entered. A factory may have changed the working folder or named other caches."""

    working_folder: str
    caches: tuple[str, ...]  # the known download and compile caches, whether or not they exist
    covered: tuple[str, ...]  # the folders that have an overlay mount


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Whether an absolute path is one of these folders, or lies below one."""
    return any(f"{path}/".startswith(os.path.join(folder, "")) for folder in folders)
