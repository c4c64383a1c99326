"""Notices what a job has written since the last look, and copies it."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from ..records.sandbox import LAYERS, OVERLAY
from ..records.training import Write
from . import layers, snapshots
from .snapshots import OPAQUE, WATCHED, Entry, Listing

_TICK_SECONDS = 0.05  # a file's times have this grain at worst, so a second write this soon may not show in them
_TRIES = 20
_MOST_NAMES_AT_THE_START = 100  # a folder outside {dir} that has more before the first batch holds a data set


class _Seen(NamedTuple):
    entry: Entry
    since: float
    settled: bool  # it was read so long after its last change that a further one would show in its times


class FolderWatch:
    def __init__(
        self,
        home: Path,
        names: tuple[str, ...] = WATCHED,
        last_copy: Path | None = None,
        *,
        caches: Sequence[str] = (),
        skips_data_sets: bool = False,
    ) -> None:
        """A watch that skips data sets is quick beside a million new files, but its copies would lack them."""
        self.home, self._names, self._last_copy = home, names, last_copy
        self._skipped = {layer + cache for layer in LAYERS for cache in caches}
        self._is_finding_data_sets = skips_data_sets
        self.writes: list[Write] = []
        self.restless: set[str] = set()  # files that never stand still, so a copy does not wait for them
        self._seen: dict[str, _Seen] = {}

    def look(self, position: int) -> Listing:
        before, self._seen = self._seen, {}
        for path, found in snapshots.walk(self.home, self._names, self._skip).items():
            with suppress(FileNotFoundError):
                if seen := self._see(path, found, before.get(path), position):
                    self._seen[path] = seen
        self._is_finding_data_sets = False
        for path, seen in before.items():
            if _has_content(seen) and (path not in self._seen or self._seen[path].entry.kind == "whiteout"):
                self.writes.append(Write(position, path, None))
        return {path: seen.entry for path, seen in self._seen.items()}

    def copy(self, position: int, snapshot: Path, was_calm: Callable[[], bool] = lambda: True) -> Listing | None:
        """Copies a state that the folder really had. None if it never stands still for long enough."""
        for _ in range(_TRIES):
            listing, known = self.look(position), len(self.writes)
            with suppress(FileNotFoundError):
                snapshots.take(self.home, listing, snapshot, self._last_copy)
                is_calm = was_calm()
                self.look(position)
                meanwhile = [write for write in self.writes[known:] if write.path not in self.restless]
                if is_calm and all(write.appended and not write.binary for write in meanwhile):
                    self._last_copy = snapshot
                    return listing
            shutil.rmtree(snapshot)
        return None

    def _skip(self, folder: str, names: list[str]) -> bool:
        """Outside {dir}, caches and bytecode are no part of a checkpoint."""
        if not folder.startswith(LAYERS):
            return False
        if self._is_finding_data_sets and len(names) > _MOST_NAMES_AT_THE_START:
            self._skipped.add(folder)
        return folder in self._skipped or folder.endswith(layers.BYTECODE)

    def _see(self, path: str, found: os.stat_result, old: _Seen | None, position: int) -> _Seen | None:
        times, now = (found.st_size, found.st_mtime_ns, found.st_ctime_ns), time.monotonic()
        if stat.S_ISDIR(found.st_mode):
            is_opaque = path.startswith(OVERLAY) and layers.is_opaque(self.home / path)
            return _Seen(Entry("folder", OPAQUE if is_opaque else None, *times), now, True)
        if layers.is_whiteout(found):
            return _Seen(Entry("whiteout", None, *times), now, True)
        if old and old.settled and old.entry[2:] == times:
            return old
        file = self.home / path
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
        since = old.since if old and old.entry == entry else now
        return _Seen(entry, since, now - since > _TICK_SECONDS)


def _has_content(seen: _Seen) -> bool:
    return seen.entry.kind in ("file", "link")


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
