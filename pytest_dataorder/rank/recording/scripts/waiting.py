"""Waits until nothing writes to a script's output folder, so that `ScriptWatch` can look at it and copy it.

`Lockstep` holds all ranks at one batch. They signal through files, so that the script's process group is not used.
`OtherWriters` waits for a save in the background, since half a save is no checkpoint.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from stat import S_ISDIR
from typing import NamedTuple

from ....disk import snapshots
from ....disk.folder_watch import FolderWatch
from ....disk.journal import RunFolder
from ... import waits
from ...identity import this_rank

# A thread whose innermost frame is in one of these modules is idle.
_WAITS_IN = ("threading", "queue", "selectors", "concurrent.futures.thread", "multiprocessing.connection")
# While training stands still, a save starts a file over once or twice. A thread that keeps doing so reports a status.
_MOST_REWRITES = 2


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


class _Stamp(NamedTuple):
    size: int
    modified: int


class OtherWriters:
    """Watches for writes by anything other than the training loop's thread."""

    def __init__(self, folder: RunFolder, watch: FolderWatch) -> None:
        self._folder = folder
        self._watch = watch
        self._never_idle: set[int] = {threading.get_ident()}

    def were_idle(self) -> bool:
        """True if no other thread may have been writing. Otherwise it waits for them, and returns False."""
        busy = self._folder.background_flag.exists() and bool(self._busy_threads())
        if busy:
            self.wait()
        return not busy

    def wait(self) -> None:
        """Returns once the files have stopped changing and the other threads are idle.

        A thread that stays busy without writing is given up on, and so is a file that is rewritten over and over.
        """
        if not self._folder.background_flag.exists():
            return
        stamps = self._stamps()
        changed_at = time.monotonic()
        rewrites = Counter[str]()
        while (quiet := time.monotonic() - changed_at) < waits.WRITER_QUIET or self._busy_threads():
            if quiet > waits.FOR_A_WRITER:
                self._never_idle |= self._busy_threads()
            time.sleep(waits.WRITER_QUIET / 10)
            before, stamps = stamps, self._stamps()
            if stamps != before:
                changed_at = time.monotonic()
            for path in stamps.keys() & before.keys():
                has_grown = stamps[path].size > before[path].size
                rewrites[path] += stamps[path] != before[path] and not has_grown
                if rewrites[path] > _MOST_REWRITES:
                    self._watch.restless.add(path)

    def _stamps(self) -> dict[str, _Stamp]:
        """Returns the size and the modification time of each file that a save may be writing."""
        logs = {write.path for write in self._watch.writes if write.appended and not write.binary}
        stamps = {}
        for path, status in snapshots.walk(self._folder.home).items():
            if not S_ISDIR(status.st_mode) and path not in logs and path not in self._watch.restless:
                stamps[path] = _Stamp(status.st_size, status.st_mtime_ns)
        return stamps

    def _busy_threads(self) -> set[int]:
        frames = sys._current_frames().items()
        busy = {thread for thread, frame in frames if frame.f_globals.get("__name__") not in _WAITS_IN}
        return busy - self._never_idle
