"""Decides when `ScriptWatch` ends a script's run before the script ends by itself."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ....errors import UsageError
from ....records.files import CHECKPOINTS_OF_A_LONG_SCRIPT, Files
from ....records.training import Write
from ....records.words import count
from ..recorder import Recorder, Stop

_MOST_TIME_LIMITS = 50  # applies to every run, and is generous because runs side by side slow each other down


class Length:
    """Tracks a script's run against its number of steps and its time limit.

    Time decides only whether a script is too long. Where its runs are then ended follows from its checkpoints.
    """

    def __init__(self, recorder: Recorder, writes: Sequence[Write]) -> None:
        self._recorder = recorder
        self._writes = writes
        # A script that is given `steps` stops there by itself.
        self._may_be_cut = not recorder.folder.read_flag("steps").exists()
        self._is_cut = self._may_be_cut and recorder.plan.steps is not None
        self._may_be_too_long = recorder.config.is_first and not self._is_cut
        self._started_at: float | None = None

    @property
    def is_reached(self) -> bool:
        return self._has_done_its_steps or self.is_reached_early

    @property
    def is_reached_early(self) -> bool:
        """Whether this is a restart that has been followed far enough, and has steps left."""
        stop_after = self._recorder.plan.stop_after
        return stop_after is not None and self._recorder.position >= stop_after and not self._has_done_its_steps

    @property
    def _has_done_its_steps(self) -> bool:
        return self._is_cut and self._recorder.has_done_its_steps

    @property
    def is_too_long(self) -> bool:
        """True once the first run is over its time limit and has saved enough checkpoints to be ended early.

        One checkpoint is enough if the run is several times over the limit.
        """
        if not self._may_be_too_long:
            return False
        limits = self._time_limits_used()
        if limits < 1:
            return False
        saves = self._saves()
        if not saves:
            return False
        return max(saves, limits) > CHECKPOINTS_OF_A_LONG_SCRIPT

    def refuse_endless(self) -> None:
        """Raises `Stop` if the first run is over its time limit without a checkpoint, or any run is far over it.

        The first call starts the clock.
        """
        recorder = self._recorder
        self._started_at = self._started_at or time.monotonic()
        limits = self._time_limits_used()
        if limits > _MOST_TIME_LIMITS or (
            limits > 1 and self._may_be_too_long and recorder.rank == 0 and not self._saves()
        ):
            advice = "Have it save more often, or shrink it" if self._may_be_cut else "Lower steps=, or shrink it"
            recorder.misuse = UsageError(
                f"the script is too long to run many times over: no {'checkpoint' if self._may_be_cut else 'end'} "
                f"after {count(recorder.position, 'batch')} and {recorder.config.script_timeout:g} s. "
                f"{advice} to a few dozen steps of a tiny model, or raise --dataorder-epoch-timeout"
            )
            raise Stop

    def _time_limits_used(self) -> float:
        """Returns the time since the clock started, as a multiple of the time limit."""
        limit = self._recorder.config.script_timeout
        return (time.monotonic() - self._started_at) / limit if limit and self._started_at else 0

    def _saves(self) -> int:
        return len(Files(self._writes).saves()) if self._may_be_cut else 0
