"""Notices what a job has written by scanning its folders, and takes snapshots of them.

A rank uses this to find a script's checkpoints and to copy the states in the middle of a save. snapshots.py does the
copying.
"""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from ..records.sandbox import LAYERS, OVERLAY
from ..records.training import Write
from . import layers, snapshots
from .snapshots import OPAQUE, WATCHED, Entry, Listing

# File times are this coarse at worst, so a second write within this time may leave them unchanged.
_TICK_SECONDS = 0.05
_COPY_ATTEMPTS = 20
_MOST_NAMES_AT_THE_START = 100  # a folder outside {dir} that has more before the first batch holds a data set


class _Seen(NamedTuple):
    """What the last scan knew about one path."""

    entry: Entry
    since: float  # when it was first seen with this entry, by time.monotonic()
    settled: bool  # it was read so long after its last change that another change would show in its times


class FolderWatch:
    """Watches the folders `names` within `home`, and collects every change to their files in `writes`."""

    def __init__(
        self,
        home: Path,
        names: tuple[str, ...] = WATCHED,
        last_copy: Path | None = None,
        *,
        caches: Sequence[str] = (),
        skips_data_sets: bool = False,
    ) -> None:
        """`last_copy` is an earlier snapshot with which the next one can share unchanged files.

        With `skips_data_sets`, a folder outside {dir} that is already large at the first scan is never scanned. That is
        quick even beside a million new files, but the snapshots lack those files.
        """
        self.home = home
        self._names = names
        self._last_copy = last_copy
        self._skipped = {layer + cache for layer in LAYERS for cache in caches}
        self._is_finding_data_sets = skips_data_sets
        self.writes: list[Write] = []
        self.restless: set[str] = set()  # files that are rewritten all the time, so a copy does not wait for them
        self._seen: dict[str, _Seen] = {}

    def look(self, position: int) -> Listing:
        """Scans the folders, adds the changes since the last scan to `writes`, and returns what is there now."""
        before = self._seen
        self._seen = {}
        for path, status in snapshots.walk(self.home, self._names, self._skip).items():
            with suppress(FileNotFoundError):
                if seen := self._see(path, status, before.get(path), position):
                    self._seen[path] = seen
        self._is_finding_data_sets = False
        for path, seen in before.items():
            if _has_content(seen) and (path not in self._seen or self._seen[path].entry.kind == "whiteout"):
                self.writes.append(Write(position, path, None))
        return {path: seen.entry for path, seen in self._seen.items()}

    def copy(self, position: int, snapshot: Path, was_calm: Callable[[], bool] = lambda: True) -> Listing | None:
        """Takes a snapshot of a state that the folders really had. Returns None if they keep changing.

        A copy counts only if `was_calm()` is true after it, and nothing changed meanwhile except text logs that grew
        and the files in `restless`. Otherwise it is made again.
        """
        for _ in range(_COPY_ATTEMPTS):
            listing = self.look(position)
            known_writes = len(self.writes)
            with suppress(FileNotFoundError):
                snapshots.take(self.home, listing, snapshot, self._last_copy)
                is_calm = was_calm()
                self.look(position)
                meanwhile = [write for write in self.writes[known_writes:] if write.path not in self.restless]
                if is_calm and all(write.appended and not write.binary for write in meanwhile):
                    self._last_copy = snapshot
                    return listing
            shutil.rmtree(snapshot)
        return None

    def _skip(self, folder: str, names: list[str]) -> bool:
        """True for a folder outside {dir} that is no part of a checkpoint: a cache, a data set or bytecode."""
        if not folder.startswith(LAYERS):
            return False
        if self._is_finding_data_sets and self._is_large(folder, names):
            self._skipped.add(folder)
        return folder in self._skipped or folder.endswith(layers.BYTECODE)

    def _is_large(self, folder: str, names: list[str]) -> bool:
        """The marks that hide the user's own checkpoints do not count."""
        files = (name for name in names if not (self.home / folder / name).is_char_device())
        return len(list(islice(files, _MOST_NAMES_AT_THE_START + 1))) > _MOST_NAMES_AT_THE_START

    def _see(self, path: str, status: os.stat_result, old: _Seen | None, position: int) -> _Seen | None:
        """Examines one path, and records a `Write` if its content changed. Returns None for a pipe or the like."""
        size_and_times = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        now = time.monotonic()
        if stat.S_ISDIR(status.st_mode):
            is_opaque = path.startswith(OVERLAY) and layers.is_opaque(self.home / path)
            return _Seen(Entry("folder", OPAQUE if is_opaque else None, *size_and_times), now, True)
        if layers.is_whiteout(status):
            return _Seen(Entry("whiteout", None, *size_and_times), now, True)
        if old and old.settled and old.entry[2:] == size_and_times:
            return old
        file = self.home / path
        if stat.S_ISLNK(status.st_mode):
            entry = Entry("link", os.readlink(file), *size_and_times)
            appended = binary = False
        elif stat.S_ISREG(status.st_mode):
            digest, prefix_digest, binary = _read(file, old.entry.size if old else 0)
            entry = Entry("file", digest, *size_and_times)
            appended = old is not None and prefix_digest == old.entry.content and (old.entry.size > 0 or not binary)
        else:
            return None
        if old is None or entry.content != old.entry.content:
            self.writes.append(Write(position, path, entry.size, appended, binary))
        since = old.since if old and old.entry == entry else now
        return _Seen(entry, since, now - since > _TICK_SECONDS)


def _has_content(seen: _Seen) -> bool:
    return seen.entry.kind in ("file", "link")


def _read(file: Path, prefix_size: int) -> tuple[int, int, bool]:
    """Returns the digest of a file, the digest of its first `prefix_size` bytes, and whether it is binary."""
    digest = xxh3_64()
    with open(file, "rb") as opened:
        binary = b"\0" in opened.peek(1024)
        while prefix_size and (chunk := opened.read(min(prefix_size, 1 << 20))):
            digest.update(chunk)
            prefix_size -= len(chunk)
        prefix_digest = digest.intdigest()
        while chunk := opened.read(1 << 20):
            digest.update(chunk)
    return digest.intdigest(), prefix_digest, binary
