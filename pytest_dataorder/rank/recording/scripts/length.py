"""Where a script's run ends, if not at the script's own end."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ....compare.scripts.files import Files
from ....compare.thresholds import CHECKPOINTS_OF_A_LONG_SCRIPT
from ....errors import UsageError
from ....records.training import Write
from ....records.words import count
from ..recorder import Recorder, Stop

_MOST_LIMITS = 50  # for any run, which may be slowed down by its neighbours


class Length:
    """Time decides only whether a script is too long. Where it is then cut follows from its checkpoints."""

    def __init__(self, recorder: Recorder, writes: Sequence[Write]) -> None:
        self._recorder, self._writes = recorder, writes
        self._may_be_cut = not recorder.folder.read_flag("steps").exists()  # or else the script takes care of that
        self._is_cut = self._may_be_cut and recorder.plan.steps is not None
        self._is_on_trial = recorder.config.is_first and not self._is_cut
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
        """And it has shown where to cut it."""
        if not self._is_on_trial or (limits := self._limits_used()) < 1 or not (saves := self._saves()):
            return False
        return max(saves, limits) > CHECKPOINTS_OF_A_LONG_SCRIPT

    def refuse_endless(self) -> None:
        recorder, self._started_at = self._recorder, self._started_at or time.monotonic()
        limits = self._limits_used()
        if limits > _MOST_LIMITS or (limits > 1 and self._is_on_trial and recorder.rank == 0 and not self._saves()):
            advice = "have it save more often, or shrink it" if self._may_be_cut else "lower steps=, or shrink it"
            recorder.misuse = UsageError(
                f"the script is too long to run many times over: no {'checkpoint' if self._may_be_cut else 'end'} "
                f"after {count(recorder.position, 'batch')} and {recorder.config.script_timeout:g} s; "
                f"{advice} to a few dozen steps of a tiny model, or raise --dataorder-epoch-timeout"
            )
            raise Stop

    def _limits_used(self) -> float:
        limit = self._recorder.config.script_timeout
        return (time.monotonic() - self._started_at) / limit if limit and self._started_at else 0

    def _saves(self) -> int:
        return len(Files(self._writes).saves()) if self._may_be_cut else 0
