"""What the user's factory gets, a `Job`, and what it may return to describe a loader of any kind, a `Resumable`.

`main` creates one `Job` in each rank. Training scripts import this module, so it stays light: it imports neither torch
nor the recorder.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..errors import UsageError

if TYPE_CHECKING:
    from ..disk.journal import RunFolder
    from ..records.plan import Plan
    from .recording.recorder import Recorder

_current: Job | None = None


def current_job() -> Job | None:
    """Returns the job inside a rank, and None everywhere else."""
    return _current


def make_current(job: Job) -> None:
    global _current
    _current = job


class Job:
    """Tells the user's code which settings this run has, and lets a training loop report batches and checkpoints.

    `dir` is the run's output folder. `resume_from` is the checkpoint to resume from, or None on a first start.
    """

    def __init__(self, plan: Plan, rank: int, folder: RunFolder, recorder: Recorder) -> None:
        self.rank = rank
        self.world_size = plan.ranks
        self.dir = folder.output
        self.resume_from = folder.resume_from if plan.origin else None
        self._plan = plan
        self._folder = folder
        self._recorder: Recorder | None = recorder
        self._read: set[str] = set()

    @property
    def seed(self) -> int:
        return self._noted("seed", self._plan.seed)

    @property
    def epochs(self) -> int:
        return self._noted("epochs", self._plan.epochs)

    @property
    def workers(self) -> int:
        return self._noted("workers", self._plan.workers)

    @property
    def steps(self) -> int | None:
        return self._plan.steps and self._noted("steps", self._plan.steps)

    def record(self, batch: Any, *, epoch: int) -> None:
        """Reports that `batch` reached the model."""
        self._in_rank("record").record(batch, epoch)

    def checkpoint(self, save: Callable[[Path], object]) -> None:
        """Marks a point at which the job could save. To save here, the plugin calls `save(folder)` on every rank."""
        self._in_rank("checkpoint").checkpoint(save)

    def _noted(self, attribute: str, value: int) -> int:
        """Returns `value`, and records that the job has read this setting."""
        # The record is a file, because the reader may be a loader worker.
        if attribute not in self._read:
            self._read.add(attribute)
            self._folder.read_flag(attribute).touch()
        return value

    def _in_rank(self, method: str) -> Recorder:
        """Returns the recorder, or raises if `method` was called outside the rank's own process."""
        if self._recorder is None or not self._recorder.in_own_process():
            raise UsageError(f"job.{method} belongs in the training loop, not in a loader worker")
        return self._recorder

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recorder": None}

    def __repr__(self) -> str:
        return f"<job: rank {self.rank} of {self.world_size}, {self._plan.name}>"


def needs_argument(function: Callable[..., object]) -> bool:
    """True if `function` cannot be called without arguments."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in that does not publish its signature
        return False
    return False


@dataclass(frozen=True)
class Resumable:
    """A loader with its own way to save and resume.

    Pass either `save(folder)` and `load(folder)`, or `save() -> state` and `load(state)`.
    """

    loader: Iterable[Any]
    _: KW_ONLY
    save: Callable[..., Any]
    load: Callable[[Any], object]
    set_epoch: Callable[[int], object] | None = None
    after_last_batch: Literal["same", "next"] = "same"

    def __post_init__(self) -> None:
        if self.after_last_batch not in ("same", "next"):
            raise UsageError(f"after_last_batch is 'same' or 'next', not {self.after_last_batch!r}")
        if not (callable(self.save) and callable(self.load)):
            raise UsageError("Resumable takes functions for save= and load=")
