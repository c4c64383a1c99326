"""Holds all ranks at one batch while rank 0 looks at the output folder for `ScriptWatch`.

The ranks signal through files, so that the script's process group is not used.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ....disk.journal import RunFolder
from ... import waits
from ...identity import this_rank


class Lockstep:
    """Acts as a barrier. After one timeout this rank stops waiting, since the ranks evidently do not step together."""

    def __init__(self, folder: RunFolder, ranks: int) -> None:
        self._folder = folder
        self._ranks = ranks
        self._in_step = ranks > 1
        self._marks = 0

    @contextmanager
    def together(self, *, goes_first: bool = False) -> Iterator[None]:
        """Runs the block on rank 0 once all ranks have arrived, and on the others once rank 0 has left it.

        Each rank adds a mark as it arrives and as it leaves. If rank 0 cannot arrive until another rank has moved on,
        that rank passes `goes_first`. It then does not wait here, and has to call `fall_in` later.
        """
        self._mark()
        if not (goes_first and this_rank.rank):
            awaited = range(1) if this_rank.rank else range(1, self._ranks)
            self._await(awaited, self._marks, waits.FOR_LOCKSTEP)
            # The other ranks wait for rank 0 to leave. On rank 0 this range is empty.
            self._await(range(min(this_rank.rank, 1)), self._marks + 1, float("inf"))
        yield
        self._mark()

    def fall_in(self) -> None:
        """Waits for rank 0 to catch up with a rank that went first."""
        self._await(range(min(this_rank.rank, 1)), self._marks, waits.FOR_LOCKSTEP)

    def _mark(self) -> None:
        if self._ranks > 1:
            self._marks = self._folder.mark(f"lockstep-{this_rank.rank}")

    def _await(self, ranks: range, marks: int, seconds: float) -> None:
        """Waits until each of `ranks` has made so many marks, or has ended."""

        def is_there(rank: int) -> bool:
            return self._folder.marks(f"lockstep-{rank}") >= marks or self._folder.has_ended(rank)

        self._in_step = self._in_step and waits.wait_until(lambda: all(map(is_there, ranks)), seconds)
