"""Where a script's restarts run.

By rights each one runs under the very path that its checkpoint was saved to, so they take turns. To go side by side,
each is moved: it gets a home of its own, whose path takes the place of the old one in its copy of the checkpoint.
"""

from __future__ import annotations

import shutil
from pathlib import Path

from ..disk import snapshots
from ..disk.journal import RunFolder
from ..disk.snapshots import Listing
from ..records.history import History
from .thresholds import MOST_MOVED_BYTES


class Homes:
    def __init__(self) -> None:
        self.can_move: bool | None = None  # known once one restart has run both ways
        self._placed: dict[Path, Listing] = {}  # by home: the copy that was last put there

    def restore(self, checkpoint: Path, folder: RunFolder, saved_in: Path, hidden: frozenset[str]) -> None:
        home = folder.home
        folder.resume_from.symlink_to(checkpoint)
        renaming = None if home == saved_in else (_ending(saved_in), _ending(home))
        listing = snapshots.restore(checkpoint, home, self._placed.get(home, {}), renaming)
        self._placed[home] = {} if renaming else listing
        for path in (home / name for name in hidden):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def vacate(self, home: Path) -> None:
        self._placed.pop(home, None)
        snapshots.clear(home)

    def vacate_all(self) -> None:
        for home in list(self._placed):
            self.vacate(home)


def beside(home: Path, number: int) -> Path:
    """Its path is as long, so that it fits into any file that holds the other."""
    return home.with_name(str(number).ljust(len(home.name), "_"))


def is_small(checkpoint: Path) -> bool:
    return sum(entry.size for entry in snapshots.listing_of(checkpoint).values()) <= MOST_MOVED_BYTES


def start_alike(moved: History, in_place: History) -> bool:
    """They do not if the checkpoint holds its path in a way that does not show, or has a checksum."""

    def start(history: History) -> object:
        first = history.streams[0].facts.script.moments[:1]
        return [(len(each), each.facts.files_read) for each in history.streams], repr([it.weights for it in first])

    return start(moved) == start(in_place)


def _ending(home: Path) -> str:
    return f"{home.parent.name}/{home.name}"
