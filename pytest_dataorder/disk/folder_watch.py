"""Notices what a job has written by scanning its folders, and takes snapshots of them.

A rank uses this to find a script's checkpoints and to copy the states in the middle of a save. snapshots.py does the
copying.
"""

from __future__ import annotations

import heapq
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from ..records.sandbox import LAYERS, OVERLAY
from ..records.training import Write
from . import layers, snapshots
from .files import is_binary
from .snapshots import OPAQUE, WATCHED, Entry, Kind, Listing

# File times are this coarse at worst, so a second write within this time may leave them unchanged.
_TICK_SECONDS = 0.05
_COPY_ATTEMPTS = 20
_MOST_NAMES_AT_THE_START = 100  # a folder outside {dir} that has more before the first batch holds a data set
_RECENT_PATHS = 32  # a glance looks at so many of the paths that changed last
_LOG_END = 4096  # bytes. A text log is taken to have only grown if this much of its old end is unchanged


class _Seen(NamedTuple):
    """What the last scan knew about one path."""

    entry: Entry
    since: float  # when it was first seen with this entry, by time.monotonic()
    settled: bool  # it was read so long after its last change that another change would show in its times
    log_end: bytes | None = None  # its last bytes, if it is a text file that has grown at its end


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
        lasting: Collection[str] = (),
    ) -> None:
        """`last_copy` is an earlier snapshot with which the next one can share unchanged files.

        With `skips_data_sets`, a folder outside {dir} that is already large at the first scan is never scanned. That is
        quick even beside a million new files, but the snapshots lack those files. `lasting` is explained in
        snapshots.py.
        """
        self.home = home
        self._names = names
        self._last_copy = last_copy
        self._skipped = {layer + cache for layer in LAYERS for cache in caches}
        self._is_finding_data_sets = skips_data_sets
        self.writes: list[Write] = []
        self.restless: set[str] = set()  # files that are rewritten all the time, so a copy does not wait for them
        self._lasting = lasting
        self._seen: dict[str, _Seen] = {}
        self._recent: list[str] = []  # the paths that a glance looks at
        self._next_look = 0  # the position from which a glance is not enough
        self._has_waited = False  # for the file system's clock, in this scan

    def glance(self, position: int, written: Collection[str]) -> None:
        """Like `look`, in a time that does not grow with the number of old checkpoints.

        It looks only at the paths that changed last, unless more than a log has changed there or is among the files
        that the job is known to have `written`. Every few batches it scans everything in any case.
        """
        logs = {path for path in {*self._recent, *written} if path in self._seen and self._seen[path].log_end}
        if position < self._next_look and logs.issuperset(written):
            with suppress(OSError):
                if all(self._is_unchanged(path) for path in self._recent if path not in logs):
                    for path in sorted(logs):
                        status = os.lstat(self.home / path)
                        self._seen[path] = self._see(path, status, self._seen[path], position) or self._seen[path]
                    return
        self.look(position)

    def _is_unchanged(self, path: str) -> bool:
        seen = self._seen[path]
        return seen.settled and seen.entry[2:] == _size_and_times(os.lstat(f"{self.home}/{path}"))

    def look(self, position: int) -> Listing:
        """Scans the folders, adds the changes since the last scan to `writes`, and returns what is there now."""
        before = self._seen
        self._seen = {}
        self._has_waited = False
        for path, status in snapshots.walk(self.home, self._names, self._skip).items():
            with suppress(FileNotFoundError):
                if seen := self._see(path, status, before.get(path), position):
                    self._seen[path] = seen
        self._is_finding_data_sets = False
        for path, seen in before.items():
            if _has_content(seen) and (path not in self._seen or self._seen[path].entry.kind == "whiteout"):
                self.writes.append(Write(position, path, None))
        listing = {path: seen.entry for path, seen in self._seen.items()}
        self._next_look = position + len(listing) // (2 * _RECENT_PATHS)
        if self._next_look > position:
            newest = heapq.nlargest(_RECENT_PATHS, listing, key=lambda path: listing[path].changed)
            parents = {str(parent) for path in newest for parent in PurePath(path).parents}
            self._recent = [path for path in {*newest, *parents, *self._names} if path in listing]
        return listing

    def copy(self, position: int, snapshot: Path, was_calm: Callable[[], bool] = lambda: True) -> Listing | None:
        """Takes a snapshot of a state that the folders really had. Returns None if they keep changing.

        A copy counts only if `was_calm()` is true after it, and nothing changed meanwhile except text logs that grew
        and the files in `restless`. Otherwise it is made again.
        """
        for _ in range(_COPY_ATTEMPTS):
            listing = self.look(position)
            known_writes = len(self.writes)
            with suppress(FileNotFoundError):
                snapshots.take(self.home, listing, snapshot, self._last_copy, self._lasting)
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
        size_and_times = _size_and_times(status)
        if old and old.settled and old.entry[2:] == size_and_times:
            return old
        now = time.monotonic()
        file = self.home / path
        content = _Content(None)
        kind: Kind
        if stat.S_ISDIR(status.st_mode):
            kind = "folder"
            content = _Content(OPAQUE if path.startswith(OVERLAY) and layers.is_opaque(file) else None)
        elif layers.is_whiteout(status):
            kind = "whiteout"
        elif stat.S_ISLNK(status.st_mode):
            kind = "link"
            content = _Content(os.readlink(file))
        elif stat.S_ISREG(status.st_mode):
            kind = "file"
            content = self._content_of(path, status, old)
        else:
            return None
        entry = Entry(kind, content.digest, *size_and_times)
        is_new = old is None or entry.content != old.entry.content
        is_a_long_log = content.appended and old is not None and len(old.log_end or b"") == _LOG_END
        if is_new and kind in ("file", "link") and not is_a_long_log:  # that would be a write for each step
            self.writes.append(Write(position, path, entry.size, content.appended, content.binary))
        since = old.since if old and old.entry == entry else now
        is_settled = now - since > _TICK_SECONDS or entry.size >= snapshots.LARGE
        return _Seen(entry, since, is_settled, content.log_end if is_new or not old else old.log_end)

    def _content_of(self, path: str, status: os.stat_result, old: _Seen | None) -> _Content:
        """Reads a file. A large one is read just once, so the file system's clock has to have moved on first."""
        file = self.home / path
        if status.st_size >= snapshots.LARGE:
            linked = self._last_copy and snapshots.entry_if_linked(self._last_copy, path, status)
            if linked:
                return _Content(linked.content, binary=is_binary(file))
            if not self._has_waited:
                time.sleep(_TICK_SECONDS)
                self._has_waited = True
        if old and (grown := _read_what_was_appended(file, old)):
            return grown
        return _read(file, old.entry if old else None)


def _size_and_times(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _has_content(seen: _Seen) -> bool:
    return seen.entry.kind in ("file", "link")


class _Content(NamedTuple):
    """What reading a path has shown. `Entry`, `Write` and `_Seen` explain the fields."""

    digest: int | str | None
    appended: bool = False
    binary: bool = False
    log_end: bytes | None = None


def _read(file: Path, old: Entry | None) -> _Content:
    """Reads a whole file, and tells whether it begins with its `old` content."""
    digest = xxh3_64()
    left_of_the_old = old.size if old else 0
    with open(file, "rb") as opened:
        binary = b"\0" in opened.peek(1024)
        while left_of_the_old and (chunk := opened.read(min(left_of_the_old, 1 << 20))):
            digest.update(chunk)
            left_of_the_old -= len(chunk)
        appended = old is not None and digest.intdigest() == old.content and (old.size > 0 or not binary)
        while chunk := opened.read(1 << 20):
            digest.update(chunk)
        log_end = None
        if appended and not binary:
            size = opened.tell()
            opened.seek(max(0, size - _LOG_END))
            log_end = opened.read(min(size, _LOG_END))
    return _Content(digest.intdigest(), appended, binary, log_end)


def _read_what_was_appended(file: Path, old: _Seen) -> _Content | None:
    """Reads only the new end of a long log. Returns None for any other file, and if the log was rewritten."""
    if old.log_end is None or old.entry.size <= _LOG_END:
        return None
    with open(file, "rb") as opened:
        opened.seek(old.entry.size - _LOG_END)
        end = opened.read()
    if not end.startswith(old.log_end):
        return None
    if end == old.log_end:
        return _Content(old.entry.content, appended=True, log_end=end)
    return _Content(xxh3_64_intdigest(end, seed=int(old.entry.content or 0)), appended=True, log_end=end[-_LOG_END:])
