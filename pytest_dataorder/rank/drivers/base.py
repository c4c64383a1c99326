"""What a driver is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...sandbox.bounds import Bounds
from ..job import Job
from ..recording.recorder import Recorder
from .probes import EpochDelivery


class Rank(NamedTuple):
    """What a driver works with."""

    job: Job
    recorder: Recorder
    delivery: EpochDelivery | None  # only in an experiment
    test_folder: Path | None
    bounds: Callable[[], Bounds]  # by the cache folders that the job has named so far
    confine: Callable[[], Bounds]  # has the kernel confine this process for good, and returns the bounds from then on
    sign_off: Callable[[], None]  # for a job that is about to exit without returning


class Driver(ABC):
    """Runs what a factory returned, be it a loader or a trainer."""

    name: str
    runs_alone = False  # two runs of it on one machine get in each other's way
    is_sandboxed = False  # the job is real training code, which may write anywhere

    @abstractmethod
    def run(self, rank: Rank) -> None:
        """Resumes from `job.resume_from` if there is one, records each batch, and offers checkpoints."""


def comes_from(value: Any, package: str) -> bool:
    # Not `__class__`, which accelerate's loaders disguise.
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(value).__mro__)
