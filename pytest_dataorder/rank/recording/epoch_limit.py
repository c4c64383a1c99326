"""Tells a stream that never ends from a long epoch. The `Recorder` asks after each batch, and stops the run."""

from __future__ import annotations

import time
from typing import Any

from ...records.plan import Plan

_LONGEST_EPOCH = 1_000_000


class EpochLimit:
    """Gives each epoch `seconds` to end, unless `steps=` or the loader's length shows that it will."""

    def __init__(self, plan: Plan, seconds: float | None) -> None:
        self.seconds = seconds
        self.loader: Any = None  # its length, if it has one, promises an end
        self._plan = plan
        self._epochs = self._start = 0
        self._started_at = 0.0

    def enter(self, position: int) -> None:
        """Notes that an epoch begins at `position`."""
        self._epochs += 1
        self._start = position
        # Extra epochs get no more time, so an endless series of them is caught too.
        if self._epochs <= self._plan.epochs:
            self._started_at = time.monotonic()

    def complaint(self, position: int) -> str | None:
        """Returns an error message if the stream looks endless, or else None."""
        steps = self._plan.steps
        if self.seconds is None or position <= (steps or 0):
            return None
        if time.monotonic() - self._started_at <= self.seconds or self._end_is_promised(position):
            return None
        advice = "Stop your loop at job.steps" if steps else "For an endless or huge loader set steps="
        return (
            f"the stream looks endless: no end after {position:,} batches and {self.seconds:g} s. "
            f"{advice}, or raise --dataorder-epoch-timeout"
        )

    def _end_is_promised(self, position: int) -> bool:
        try:
            length = len(self.loader)
        except Exception:  # loaders have many ways to say that they do not know
            return False
        return self._epochs <= self._plan.epochs and position - self._start <= length <= _LONGEST_EPOCH
