"""The interface between `rank/main.py` and a driver, which runs the user's job inside one rank."""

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
    """What `rank/main.py` hands to a driver: the job, its recorder, and the controls of the sandbox."""

    job: Job
    recorder: Recorder
    delivery: EpochDelivery | None  # only in an experiment
    test_folder: Path | None
    bounds: Callable[[], Bounds]  # the sandbox's bounds, given the cache folders that the job has named so far
    confine: Callable[[], Bounds]  # has the kernel confine this process for good, and returns the bounds from then on
    sign_off: Callable[[], None]  # reports the rank as finished, for a job that is about to exit without returning


class Driver(ABC):
    """Runs what a factory returned, be it a loader or a trainer."""

    name: str
    runs_alone = False  # two runs of it on one machine get in each other's way
    is_sandboxed = False  # the job is real training code, which may write anywhere

    @abstractmethod
    def run(self, rank: Rank) -> None:
        """Resumes from `job.resume_from` if there is one, records each batch, and offers checkpoints."""


def comes_from(value: Any, package: str) -> bool:
    """Whether the value's class, or one of its bases, is defined in this package or module."""
    # Not `__class__`, which accelerate's loaders disguise.
    return any(f"{cls.__module__}.".startswith(f"{package}.") for cls in type(value).__mro__)
