"""Makes torn checkpoints: copies of a checkpoint from before each file operation of its save.

A kill could leave any of these states. The recorder owns a `Tearing` if the plan asks for one. It lists the copies in
`facts.torn`, and later runs restart from them.
"""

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
    """Takes a snapshot of the checkpoint before each file operation between `start` and `stop`.

    A file that the save creates also gets snapshots in which it is cut short. If this is the plan's slow rank, its save
    begins only once the other ranks can go no further.
    """

    def __init__(self, folder: RunFolder, plan: Plan, facts: Facts) -> None:
        self._folder = folder
        self._plan = plan
        self._facts = facts
        self._states = facts.torn
        self._heard = facts.paths_seen_written  # the paths that we saw being written
        self._lock = threading.RLock()
        self._watch: FolderWatch | None = None  # during a save
        self._names: tuple[str, ...] = ()
        self._offer = 0
        self._must_wait = False  # true until the slow rank has waited for the others
        self._busy = False
        self._created: tuple[Path, str] | None = None  # the snapshot before a file was created, and that file
        on_file_events(lambda path: None, self._hear)
        before_each_collective(lambda *_, **__: self._mark(_collective()))

    def start(self, home: Path, names: tuple[str, ...], offer: int) -> None:
        """Begins to follow a save into the entries `names` of `home`. `offer` is the number of this chance to save."""
        watch = FolderWatch(home, names, caches=self._folder.caches())
        with self._lock:
            self._watch = watch
            self._names = names
            self._offer = offer
            self._must_wait = False
            self._before("start", None)
            self._must_wait = this_rank.rank == self._plan.interruption.slow_rank

    def stop(self) -> None:
        """Takes the last snapshot, and tells the other ranks that this rank's save is done."""
        with self._lock:
            self._must_wait = False
            self._before("stop", None)
            self._mark("done")
            self._watch = None

    def _hear(self, event: str, path: object) -> None:
        """Runs before each change to a file, also outside a save."""
        if event != "append":  # a file that is appended to is a log
            self._before(event, path)
        if event not in ("os.mkdir", "os.remove", "os.rmdir") and isinstance(path, str | bytes | os.PathLike):
            folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
            real = os.path.join(os.path.realpath(folder), name)
            self._heard.add(locate.call(real, True) or real)

    def _before(self, event: str, path: object) -> None:
        """Takes a snapshot before `event`, if a save is being followed."""
        if not this_rank.is_own_process:
            return
        with self._lock:
            if self._watch is None or self._busy:
                return
            if len(self._states) >= _MOST_STATES and event != "stop":
                self._facts.has_untorn_states = True
                return
            self._busy = True  # our own copying raises events too
            try:
                creating = within(self._watch.home, self._names, path) if event == "create" else None
                self._copy(self._watch, creating)
            finally:
                self._busy = False

    def _copy(self, watch: FolderWatch, creating: str | None) -> None:
        """Copies the checkpoint, unless it keeps changing. `creating` is a file that is about to be created."""
        if self._must_wait:
            self._must_wait = False
            others = [rank for rank in range(self._plan.ranks) if rank != this_rank.rank and self._plan.collectives]
            waits.wait_until(lambda: all(map(self._can_go_no_further, others)), waits.FOR_OTHER_SAVES)
        created, self._created = self._created, None
        snapshot = self._next_snapshot("whole")
        listing = watch.copy(0, snapshot)
        if listing is None:
            return
        if created:
            earlier_snapshot, file = created
            self._add_partial_writes(file, earlier_snapshot, snapshot, listing)
        self._add(snapshot, listing)
        if creating and os.path.dirname(creating) in listing:
            self._created = snapshot, creating

    def _add_partial_writes(self, file: str, before: Path, after: Path, listing: Listing) -> None:
        """Adds the states between two snapshots in which `file` is empty or half written. `listing` is of `after`."""
        entry = listing.get(file)
        if not entry:
            return
        # A small file is written in one piece, so it is either empty or whole.
        sizes = {0, entry.size // 2} if entry.size > io.DEFAULT_BUFFER_SIZE else {0}
        for size in sizes - {entry.size}:
            part = self._next_snapshot("part")
            self._add(part, snapshots.cut_short(before, after, file, size, part), file)

    def _can_go_no_further(self, other: int) -> bool:
        """True if rank `other` is done with this save, or waits in a collective that this rank has yet to join."""
        is_ahead = self._marks(other, _collective()) > self._marks(this_rank.rank, _collective())
        return is_ahead or self._marks(other, "done") > 0 or self._folder.has_ended(other)

    def _mark(self, event: str) -> None:
        """Tells the other ranks that `event` has happened once more in this rank's save."""
        if self._watch:
            self._folder.mark(f"save-{self._offer}-{this_rank.rank}-{event}")

    def _marks(self, rank: int, event: str) -> int:
        return self._folder.marks(f"save-{self._offer}-{rank}-{event}")

    def _next_snapshot(self, kind: str) -> Path:
        return self._folder.path / f"torn-{this_rank.rank}-{len(self._states)}-{kind}"

    def _add(self, snapshot: Path, listing: Listing, cut_short: str | None = None) -> None:
        """Records a snapshot in `facts.torn`."""
        files = {}
        for path, entry in listing.items():
            name = path + "/" if entry.kind in ("folder", "whiteout") else path
            size = entry.size if entry.kind == "file" else 0
            files[name] = entry.content, size
        assert self._watch is not None
        home = os.path.realpath(self._watch.home)
        self._states.append(TornSave(self._offer, snapshot.name, files, cut_short, home))


def _collective() -> str:
    """Names the event for a collective in this thread. Those of a background save are counted separately."""
    return "collective" if threading.current_thread() is threading.main_thread() else "background-collective"
