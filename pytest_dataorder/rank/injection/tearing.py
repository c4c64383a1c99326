"""Copies a checkpoint before each file operation of its save. A kill could leave any of these states."""

from __future__ import annotations

import io
import os
import threading
from pathlib import Path

from ...disk import snapshots
from ...disk.folder_watch import FolderWatch
from ...disk.journal import RunFolder
from ...disk.snapshots import Listing
from ...patching.audit import locate
from ...patching.file_events import on_file_events, within
from ...patching.torch_internals import before_each_collective
from ...records.history import Facts, TornSave
from ...records.plan import Plan
from .. import waits
from ..identity import this_rank

_MOST_STATES = 1000


class Tearing:
    def __init__(self, folder: RunFolder, plan: Plan, facts: Facts) -> None:
        self._folder, self._plan = folder, plan
        self._states, self._heard = facts.torn, facts.heard
        self._lock = threading.RLock()
        self._watch: FolderWatch | None = None  # during a save
        self._names: tuple[str, ...] = ()
        self._offer, self._must_wait, self._busy = 0, False, False
        self._created: tuple[Path, str] | None = None  # the file that is being written, and the snapshot before it
        on_file_events(lambda path: None, self._hear)
        before_each_collective(lambda *_, **__: self._mark(_collective()))

    def start(self, home: Path, names: tuple[str, ...], offer: int) -> None:
        watch = FolderWatch(home, names, caches=self._folder.caches())
        with self._lock:
            self._watch, self._names, self._offer, self._must_wait = watch, names, offer, False
            self._before("start", None)
            self._must_wait = this_rank.rank == self._plan.interruption.slow_rank

    def stop(self) -> None:
        with self._lock:
            self._must_wait = False
            self._before("stop", None)
            self._mark("done")
            self._watch = None

    def _hear(self, event: str, path: object) -> None:
        if event != "append":  # as to a log
            self._before(event, path)
        if event not in ("os.mkdir", "os.remove", "os.rmdir") and isinstance(path, str | bytes | os.PathLike):
            folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
            real = os.path.join(os.path.realpath(folder), name)
            self._heard.add(locate.call(real, True) or real)

    def _before(self, event: str, path: object) -> None:
        if not this_rank.is_own_process:
            return
        with self._lock:
            if self._watch is None or self._busy or (len(self._states) >= _MOST_STATES and event != "stop"):
                return
            self._busy = True  # our own copying raises events too
            try:
                self._copy(self._watch, within(self._watch.home, self._names, path) if event == "create" else None)
            finally:
                self._busy = False

    def _copy(self, watch: FolderWatch, creating: str | None) -> None:
        if self._must_wait:
            self._must_wait = False
            others = [rank for rank in range(self._plan.ranks) if rank != this_rank.rank and self._plan.collectives]
            waits.wait_until(lambda: all(map(self._can_go_no_further, others)), waits.FOR_OTHER_SAVES)
        created, self._created = self._created, None
        snapshot = self._next_snapshot("whole")
        if (listing := watch.copy(0, snapshot)) is None:
            return
        if created and (entry := listing.get(created[1])):
            # A small file is written in one piece, so it is either empty or whole.
            sizes = {0, entry.size // 2} if entry.size > io.DEFAULT_BUFFER_SIZE else {0}
            for size in sizes - {entry.size}:
                part = self._next_snapshot("part")
                self._add(part, snapshots.cut_short(created[0], snapshot, created[1], size, part), created[1])
        self._add(snapshot, listing)
        if creating and os.path.dirname(creating) in listing:
            self._created = snapshot, creating

    def _can_go_no_further(self, other: int) -> bool:
        """It is done with this save, or waits in a collective that this rank has yet to join."""
        is_ahead = self._marks(other, _collective()) > self._marks(this_rank.rank, _collective())
        return is_ahead or self._marks(other, "done") > 0 or self._folder.has_ended(other)

    def _mark(self, event: str) -> None:
        if self._watch:
            self._folder.mark(f"save-{self._offer}-{this_rank.rank}-{event}")

    def _marks(self, rank: int, event: str) -> int:
        return self._folder.marks(f"save-{self._offer}-{rank}-{event}")

    def _next_snapshot(self, kind: str) -> Path:
        return self._folder.path / f"torn-{this_rank.rank}-{len(self._states)}-{kind}"

    def _add(self, snapshot: Path, listing: Listing, cut_short: str | None = None) -> None:
        files = {
            path + "/" * (entry.kind in ("folder", "whiteout")): (entry.content, entry.size * (entry.kind == "file"))
            for path, entry in listing.items()
        }
        assert self._watch is not None
        home = os.path.realpath(self._watch.home)
        self._states.append(TornSave(self._offer, snapshot.name, files, cut_short, home))


def _collective() -> str:
    """A save in the background has collectives of its own."""
    return "collective" if threading.current_thread() is threading.main_thread() else "background-collective"
