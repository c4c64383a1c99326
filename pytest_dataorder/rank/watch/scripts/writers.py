"""Waits for a save in the background: one that is cut short is no checkpoint."""

from __future__ import annotations

import sys
import threading
import time

from ....disk import snapshots
from ....disk.folder_watch import FolderWatch
from ....disk.journal import RunFolder
from ... import waits

_WAITS_IN = ("threading", "queue", "selectors", "concurrent.futures.thread", "multiprocessing.connection")


class OtherWriters:
    def __init__(self, folder: RunFolder, watch: FolderWatch) -> None:
        self._folder, self._watch = folder, watch
        self._never_idle: set[int] = {threading.get_ident()}

    def were_idle(self) -> bool:
        """If they were not, they are by the time that this returns."""
        if busy := self._folder.background_flag.exists() and bool(self._busy_threads()):
            self.wait()
        return not busy

    def wait(self) -> None:
        if not self._folder.background_flag.exists():
            return
        files, changed_at = self._stamps(), time.monotonic()
        while (quiet := time.monotonic() - changed_at) < waits.WRITER_QUIET or self._busy_threads():
            if quiet > waits.FOR_A_WRITER:
                self._never_idle |= self._busy_threads()
            time.sleep(waits.WRITER_QUIET / 10)
            if (now := self._stamps()) != files:
                files, changed_at = now, time.monotonic()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        logs = {write.path for write in self._watch.writes if write.appended and not write.binary}
        found = snapshots.walk(self._folder.home)
        return {path: (each.st_size, each.st_mtime_ns) for path, each in found.items() if path not in logs}

    def _busy_threads(self) -> set[int]:
        frames = sys._current_frames().items()
        return {
            thread for thread, frame in frames if frame.f_globals.get("__name__") not in _WAITS_IN
        } - self._never_idle
