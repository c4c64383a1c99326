"""Prepares the folder in which a script's restart runs.

A run's *home* holds its {dir} and its redirected files. A checkpoint may contain its own absolute path, so a real
restart runs in the very home that saved it. Restarts that do so have to take turns.

To go side by side, a restart is *moved*: it gets a home of its own, and the path of that home replaces the old one in
its copy of the checkpoint. That fails if the path is compressed or covered by a checksum. So one restart runs both ways
first, and `start_alike` compares the two.
"""

from __future__ import annotations

import shutil
from collections import Counter
from pathlib import Path

from ..disk import snapshots
from ..disk.journal import RunFolder
from ..disk.snapshots import Listing
from ..records.files import kinds
from ..records.history import History
from ..records.plan import Interruption, Plan
from .thresholds import MOST_MOVED_BYTES


class Homes:
    """Keeps track of what lies in the homes of one cell. With `links_files`, large files are shared, and not copied."""

    def __init__(self, *, links_files: bool) -> None:
        self.can_move: bool | None = None  # known once one restart has run both ways
        self._links_files = links_files
        self._placed: dict[Path, Listing] = {}  # by home: the checkpoint that was last put there
        self._linked: dict[Path, Listing] = {}  # by a run's folder: the files that its home shares with its checkpoint
        self._stored: dict[tuple[str, object], Path] = {}
        self._kinds_written: set[str] = set()
        self._kinds_changed: set[str] = set()

    def lasting_for(self, plan: Plan) -> frozenset[str]:
        """Returns the kinds of file that this run can share with snapshots. A kill makes a job write some again."""
        is_torn = plan.origin is not None and plan.origin.torn is not None
        if not self._links_files or is_torn or plan.interruption != Interruption():
            return frozenset()
        return frozenset(self._kinds_written - self._kinds_changed)

    def after_run(self, history: History, folder: RunFolder) -> None:
        """Completes the snapshots of a script's run, and learns which kinds of file it changes or removes."""
        snapshots.check_the_links(folder.resume_from, self._linked.pop(folder.path, {}))
        facts = history.streams[0].facts
        for position in sorted(facts.saved):
            snapshots.complete(folder.checkpoint(position), folder.home, self._stored)
        times_written = Counter(write.path for write in facts.script.writes)
        self._kinds_written |= kinds(times_written)
        self._kinds_changed |= kinds(path for path, times in times_written.items() if times > 1)

    def restore(
        self, checkpoint: Path, folder: RunFolder, saved_in: Path, hidden: frozenset[str], lasting: frozenset[str]
    ) -> None:
        """Fills a run's home from a checkpoint that was saved in the home `saved_in`, without the `hidden` paths."""
        home = folder.home
        folder.resume_from.symlink_to(checkpoint)
        placed = self._placed.get(home, {})
        if home == saved_in:
            self._linked[folder.path] = snapshots.restore(checkpoint, home, placed, lasting=lasting)
            self._placed[home] = snapshots.listing_of(checkpoint)
        else:
            snapshots.restore(checkpoint, home, placed, (last_two_names(saved_in), last_two_names(home)))
            self._placed[home] = {}  # its files differ from the checkpoint's, so none can be kept for another restart
        for name in hidden:
            if (home / name).is_dir():
                shutil.rmtree(home / name)
            else:
                (home / name).unlink()

    def vacate(self, home: Path) -> None:
        """Frees the disk that a home takes."""
        self._placed.pop(home, None)
        snapshots.clear(home)

    def vacate_all(self) -> None:
        for home in list(self._placed):
            self.vacate(home)


def home_for_a_move(home: Path, run_number: int) -> Path:
    """Its path is as long as the old one, so that it can replace that within a binary file."""
    return home.with_name(str(run_number).ljust(len(home.name), "_"))


def is_small_enough_to_move(checkpoint: Path) -> bool:
    return sum(entry.size for entry in snapshots.listing_of(checkpoint).values()) <= MOST_MOVED_BYTES


def start_alike(moved: History, in_place: History) -> bool:
    """Whether a moved restart has read the same files, loaded the same weights and trained as long as one in place."""

    def start_of(history: History) -> object:
        by_rank = [(len(stream), stream.facts.files_read) for stream in history.streams]
        first_step = history.streams[0].facts.script.moments[:1]
        return by_rank, [step.weights_digest for step in first_step]

    return start_of(moved) == start_of(in_place)


def last_two_names(home: Path) -> str:
    """The end of a home's path, by which we find that path in a file."""
    return f"{home.parent.name}/{home.name}"
