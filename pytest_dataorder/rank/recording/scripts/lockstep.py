"""Holds all ranks at one batch while rank 0 looks at the folder, without using the script's process group."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ....disk.journal import RunFolder
from ... import waits
from ...identity import this_rank


class Lockstep:
    def __init__(self, folder: RunFolder, ranks: int) -> None:
        self._folder, self._ranks = folder, ranks
        self._in_step, self._marks = ranks > 1, 0

    @contextmanager
    def together(self, *, goes_first: bool = False) -> Iterator[None]:
        """Each rank marks its arrival and its leaving. One that rank 0 needs to get there has to `fall_in` later."""
        self._mark()
        if not (goes_first and this_rank.rank):
            self._await(range(1) if this_rank.rank else range(1, self._ranks), self._marks, waits.FOR_LOCKSTEP)
            self._await(range(min(this_rank.rank, 1)), self._marks + 1, float("inf"))
        yield
        self._mark()

    def fall_in(self) -> None:
        self._await(range(min(this_rank.rank, 1)), self._marks, waits.FOR_LOCKSTEP)

    def _mark(self) -> None:
        if self._ranks > 1:
            self._marks = self._folder.mark(f"lockstep-{this_rank.rank}")

    def _await(self, ranks: range, marks: int, seconds: float) -> None:
        def is_there(rank: int) -> bool:
            return self._folder.marks(f"lockstep-{rank}") >= marks or self._folder.has_ended(rank)

        self._in_step = self._in_step and waits.wait_until(lambda: all(map(is_there, ranks)), seconds)
