"""Looks at what a script has written, between its batches."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from ...model import snapshots
from ...model.journal import RunFolder
from ...model.snapshots import Entry, Listing
from ...model.training import Write

_TICK_SECONDS = 0.05  # a file's times have this grain at worst, so a second write this soon may not show in them
_BUSY_SECONDS = 2  # that a thread gets to finish a save, counted from its last write
_WAITS_IN = ("threading", "queue", "selectors", "concurrent.futures.thread", "multiprocessing.connection")
_TRIES = 20


class _Seen(NamedTuple):
    entry: Entry
    since: float
    settled: bool  # it was read so long after its last change that a further one would show in its times


class FolderWatch:
    def __init__(self, folder: RunFolder, beat: Callable[[], None]) -> None:
        self.writes: list[Write] = []
        self._folder, self._beat = folder, beat
        self._seen: dict[str, _Seen] = {}
        self._never_idle: set[int] = {threading.get_ident()}
        self._snapshot = folder.resume_from if folder.resume_from.exists() else None

    def look(self, position: int) -> Listing:
        before, self._seen = self._seen, {}
        for path, found in snapshots.walk(self._folder.home).items():
            with suppress(FileNotFoundError):
                if seen := self._see(path, found, before.get(path), position):
                    self._seen[path] = seen
        gone = [path for path, seen in before.items() if seen.entry.kind != "folder" and path not in self._seen]
        self.writes += [Write(position, path, None) for path in gone]
        return {path: seen.entry for path, seen in self._seen.items()}

    def copy(self, position: int) -> bool:
        """Copies the folder once no save is under way. False if it never stands still."""
        snapshot = self._folder.checkpoint(position)
        for _ in range(_TRIES):
            listing = self.look(position)
            with suppress(FileNotFoundError):
                snapshots.take(self._folder.home, listing, snapshot, self._snapshot)
                if not self._changed_since(position) and not (self._in_background and self._busy_threads()):
                    self._snapshot = snapshot
                    return True
            shutil.rmtree(snapshot)
            self.await_other_writers()
        return False

    @property
    def _in_background(self) -> bool:
        return self._folder.background_flag.exists()

    def _changed_since(self, position: int) -> bool:
        known = len(self.writes)
        self.look(position)
        return not all(write.appended for write in self.writes[known:])

    def _see(self, path: str, found: os.stat_result, old: _Seen | None, position: int) -> _Seen | None:
        times, now = (found.st_size, found.st_mtime_ns, found.st_ctime_ns), time.monotonic()
        if stat.S_ISDIR(found.st_mode):
            return _Seen(Entry("folder", None, *times), now, True)
        if old and old.settled and old.entry[2:] == times:
            return old
        file = self._folder.home / path
        if stat.S_ISLNK(found.st_mode):
            entry, appended, binary = Entry("link", os.readlink(file), *times), False, False
        elif stat.S_ISREG(found.st_mode):
            digest, of_start, binary = _read(file, old.entry.size if old else 0)
            entry = Entry("file", digest, *times)
            appended = old is not None and of_start == old.entry.content and (old.entry.size > 0 or not binary)
        else:
            return None
        if old is None or entry.content != old.entry.content:
            self.writes.append(Write(position, path, entry.size, appended, binary))
            self._beat()
        since = old.since if old and old.entry == entry else now
        return _Seen(entry, since, now - since > _TICK_SECONDS)

    def await_other_writers(self) -> None:
        """A save in the background that is cut short is no checkpoint."""
        if not self._in_background:
            return
        files, changed_at = self._stamps(), time.monotonic()
        while (quiet := time.monotonic() - changed_at) < _TICK_SECONDS or self._busy_threads():
            if quiet > _BUSY_SECONDS:
                self._never_idle |= self._busy_threads()
            time.sleep(0.005)
            if (now := self._stamps()) != files:
                files, changed_at = now, time.monotonic()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        logs = {write.path for write in self.writes if write.appended and not write.binary}
        found = snapshots.walk(self._folder.home)
        return {path: (each.st_size, each.st_mtime_ns) for path, each in found.items() if path not in logs}

    def _busy_threads(self) -> set[int]:
        frames = sys._current_frames()
        return {
            at for at, frame in frames.items() if frame.f_globals.get("__name__") not in _WAITS_IN
        } - self._never_idle


def _read(file: Path, start: int) -> tuple[int, int, bool]:
    """The digests of a file and of its first `start` bytes, and whether it is binary."""
    digest = xxh3_64()
    with open(file, "rb") as opened:
        binary = b"\0" in opened.peek(1024)
        while start and (chunk := opened.read(min(start, 1 << 20))):
            digest.update(chunk)
            start -= len(chunk)
        of_start = digest.intdigest()
        while chunk := opened.read(1 << 20):
            digest.update(chunk)
    return digest.intdigest(), of_start, binary
