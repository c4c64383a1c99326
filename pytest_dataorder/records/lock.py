"""An order as a lock holds it."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class LockedEpoch:
    batches: int
    steps_per_mark: int
    marks: tuple[str, ...]


@dataclass(frozen=True)
class LockedOrder:
    by: str  # "ids" or "batches"
    epochs: tuple[LockedEpoch, ...]
    versions: Mapping[str, str]
    gpu: bool = False  # the stand-in draws other numbers than the CPU
