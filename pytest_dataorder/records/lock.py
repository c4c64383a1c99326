"""The data order that the `lock` check stores, so that later sessions can be compared with it.

checks/lock.py makes these records, and disk/lockfile.py reads and writes them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from .options import GpuChoice


@dataclass(frozen=True)
class LockedEpoch:
    """The order of one epoch, as a list of short hashes that are called marks."""

    batches: int
    steps_per_mark: int
    marks: tuple[str, ...]  # each is 8 hex digits: a hash of what all ranks got in `steps_per_mark` steps


@dataclass(frozen=True)
class LockedOrder:
    """The order of all epochs of one cell."""

    by: str  # what was hashed: "ids" or "batches"
    epochs: tuple[LockedEpoch, ...]
    versions: Mapping[str, str]  # the versions of the libraries with which it was written
    gpu: GpuChoice = False  # what it was written on, since each kind of device has its own random numbers
