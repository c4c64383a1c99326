"""Takes and restores snapshots of the folders that a script writes to.

A snapshot is a copy of those folders, plus a listing of what they held. It is what a script restarts from. A file that
did not change since an earlier snapshot is neither read nor copied again. layers.py explains "whiteout" and "opaque".
"""

from __future__ import annotations

import os
import pickle
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ..records.sandbox import LAYERS, OVERLAY
from . import layers
from .files import remove_tree

WATCHED = ("output", *LAYERS)  # the folders of a run's home that a snapshot covers
OPAQUE = "opaque"  # the `Entry.content` of an opaque folder
_LISTING = "listing"


class Entry(NamedTuple):
    """One path in a listing."""

    kind: Literal["folder", "file", "link", "whiteout"]
    content: int | str | None  # a file's digest, or a link's target
    size: int
    modified: int  # st_mtime_ns
    changed: int  # st_ctime_ns


Listing = dict[str, Entry]  # by path within the home; a folder comes before what it holds


Skip = Callable[[str, list[str]], bool]  # whether to leave out a folder's contents, given its path and their names


def walk(home: Path, names: Sequence[str] = WATCHED, skip: Skip | None = None) -> dict[str, os.stat_result]:
    """Returns the `lstat` of everything in these folders of `home`. What vanishes during the walk is left out."""
    statuses: dict[str, os.stat_result] = {}
    for name in names:
        statuses.update(_walk(str(home), name, skip))
    return statuses


def _walk(home: str, path: str, skip: Skip | None) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = os.lstat(f"{home}/{path}")
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            names = sorted(os.listdir(f"{home}/{path}"))
            if not (skip and skip(path, names)):
                for name in names:
                    yield from _walk(home, f"{path}/{name}", skip)


def take(home: Path, listing: Listing, snapshot: Path, earlier: Path | None) -> None:
    """Copies what `listing` names into a new snapshot. Files that `earlier` has unchanged become hard links to it."""
    before = listing_of(earlier) if earlier else {}
    snapshot.mkdir()
    for path, entry in listing.items():
        if earlier and entry.kind == "file" and path in before and before[path].content == entry.content:
            os.link(earlier / path, snapshot / path)
        else:
            _make(entry, home / path, snapshot / path)
    (snapshot / _LISTING).write_bytes(pickle.dumps(listing))


def cut_short(before: Path, after: Path, path: str, size: int, snapshot: Path) -> Listing:
    """Makes the snapshot of an unfinished write: `before`, with the first `size` bytes of `path` from `after`."""
    listing = listing_of(before)
    listing.pop(path, None)
    take(before, listing, snapshot, before)
    shutil.copy(after / path, snapshot / path)
    os.truncate(snapshot / path, size)
    whole = listing_of(after)[path]
    listing[path] = whole._replace(content=f"{size} bytes of {whole.content}", size=size)
    (snapshot / _LISTING).write_bytes(pickle.dumps(listing))
    return listing


def listing_of(snapshot: Path) -> Listing:
    return pickle.loads((snapshot / _LISTING).read_bytes())  # type: ignore[no-any-return]


def restore(snapshot: Path, home: Path, placed: Listing, renaming: tuple[str, str] | None = None) -> Listing:
    """Puts the home back as it was in the snapshot, and returns the snapshot's listing.

    `placed` is what the last call returned. Files that are still as that call left them are not copied again.
    `renaming` is a pair of paths, and the second replaces the first inside all copied files and links.
    """
    listing = listing_of(snapshot)
    remove_tree(home / OVERLAY)  # the kernel has marked its folders in ways that a listing does not show
    kept = _remove_what_differs(home, listing, placed)
    for path, entry in listing.items():
        if path not in kept:
            _make(entry, snapshot / path, home / path)
            if renaming:
                _rename_within(entry, home / path, *renaming)
    _restore_times(home, listing)
    return listing


def clear(home: Path) -> None:
    for name in WATCHED:
        remove_tree(home / name)


def _remove_what_differs(home: Path, listing: Listing, placed: Listing) -> set[str]:
    """Removes everything that is not already as `listing` has it, and returns the paths that are left."""
    kept = set()
    for path, status in reversed(walk(home).items()):  # a folder's contents come before the folder
        wanted = listing.get(path)
        old = placed.get(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder:
            is_right = wanted is not None and wanted.kind == "folder"
        else:
            size_and_time = (status.st_size, status.st_mtime_ns)
            is_right = old is not None and old == wanted and size_and_time == (old.size, old.modified)
        if is_right:
            kept.add(path)
        elif is_folder:
            os.rmdir(home / path)
        else:
            os.unlink(home / path)
    return kept


def _make(entry: Entry, source: Path, target: Path) -> None:
    """Creates `target` as the entry describes it. Only a regular file is copied from `source`."""
    if entry.kind == "folder":
        target.mkdir()
        if entry.content == OPAQUE:
            layers.make_opaque(target)
    elif entry.kind == "whiteout":
        layers.make_whiteout(target)
    elif entry.kind == "link":
        target.symlink_to(str(entry.content))
    else:
        shutil.copy(source, target)


def _rename_within(entry: Entry, path: Path, old: str, new: str) -> None:
    """Replaces the text `old` with `new` in a file's content or a link's target."""
    if entry.kind == "link":
        path.unlink()
        path.symlink_to(str(entry.content).replace(old, new))
    elif entry.kind == "file" and old.encode() in (data := path.read_bytes()):
        mode = path.stat().st_mode
        path.unlink()  # it may be read-only
        path.write_bytes(data.replace(old.encode(), new.encode()))
        path.chmod(mode)


def _restore_times(home: Path, listing: Listing) -> None:
    """Restores each mtime, and the order of the ctimes, since scripts pick their newest checkpoint by either.

    A ctime cannot be set. So we touch the paths from oldest to newest, each until its ctime is late enough.
    """
    # Order matters among the paths of one folder with the same suffix. For each such group, this has the original
    # ctime and the new ctime of the path that was touched last.
    newest: dict[tuple[str, str], tuple[int, int]] = {}
    for path, entry in sorted(listing.items(), key=lambda item: item[1].changed):
        suffix = "" if entry.kind == "folder" else os.path.splitext(path)[1]
        group = os.path.dirname(path), suffix
        original_ctime, new_ctime = newest.get(group, (0, 0))
        least_ctime = new_ctime + 1 if entry.changed > original_ctime else new_ctime
        status = os.lstat(home / path)
        while status.st_mtime_ns != entry.modified or status.st_ctime_ns < least_ctime:
            os.utime(home / path, ns=(entry.modified, entry.modified), follow_symlinks=False)
            status = os.lstat(home / path)
        newest[group] = entry.changed, status.st_ctime_ns
