"""Holds all ranks at one batch while rank 0 looks at the folder, without using the script's process group."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...model.journal import RunFolder

_PATIENCE_SECONDS = 15  # after which the ranks evidently take no steps together, as in a pipeline


class Lockstep:
    def __init__(self, folder: RunFolder, rank: int, ranks: int) -> None:
        self._folder, self._rank, self._ranks = folder, rank, ranks
        self._in_step, self._marks = ranks > 1, 0

    @contextmanager
    def together(self) -> Iterator[None]:
        """Each rank marks its arrival and its leaving."""
        self._mark()
        if self._rank == 0:
            self._await(range(1, self._ranks), self._marks, _PATIENCE_SECONDS)
        else:
            self._await(range(1), self._marks, _PATIENCE_SECONDS)
            self._await(range(1), self._marks + 1, float("inf"))
        yield
        self._mark()

    def _mark(self) -> None:
        self._marks += 1
        if self._ranks > 1:
            with open(self._folder.of_rank(self._rank, "marks"), "ab", buffering=0) as file:
                file.write(b".")

    def _await(self, ranks: range, marks: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for rank in ranks:
            while self._in_step and self._marks_of(rank) < marks and not self._folder.has_ended(rank):
                self._in_step = time.monotonic() < deadline
                time.sleep(0.0005)

    def _marks_of(self, rank: int) -> int:
        with suppress(FileNotFoundError):
            return os.path.getsize(self._folder.of_rank(rank, "marks"))
        return 0
