"""Takes and restores snapshots of the folders that a script writes to.

A snapshot is a copy of those folders, plus a listing of what they held. It is what a script restarts from. A file that
did not change since an earlier snapshot is neither read nor copied again. layers.py explains "whiteout" and "opaque".

A large file is not copied at all if it is of a *lasting* kind: one that the job has so far never changed or removed.
`take` leaves it out, `complete` links it into the snapshot once the run has ended, and `restore` links it back. A job
that changes such a file after all has spoiled the snapshot. That raises `LinkedFileChanged`.
"""

from __future__ import annotations

import os
import pickle
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ..records.files import kind_of
from ..records.sandbox import LAYERS, OVERLAY
from . import layers
from .files import copy_file, remove_tree

WATCHED = ("output", *LAYERS)  # the folders of a run's home that a snapshot covers
OPAQUE = "opaque"  # the `Entry.content` of an opaque folder
_LISTING = "listing"
LARGE = 1 << 24  # bytes. A smaller file is copied about as fast as it is linked

Kind = Literal["folder", "file", "link", "whiteout"]


class LinkedFileChanged(Exception):
    """The job has changed a file that a snapshot shares with it, so the cell has to start over with copies."""


class Entry(NamedTuple):
    """One path in a listing."""

    kind: Kind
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


def take(home: Path, listing: Listing, snapshot: Path, earlier: Path | None, lasting: Collection[str] = ()) -> None:
    """Copies what `listing` names into a new snapshot. Files that `earlier` has unchanged become hard links to it."""
    before = listing_of(earlier) if earlier else {}
    snapshot.mkdir()
    for path, entry in listing.items():
        if _is_linked(path, entry, lasting):
            continue  # a link would change the file's ctime, by which the job may pick a checkpoint
        if earlier and entry.kind == "file" and path in before and before[path].content == entry.content:
            os.link(earlier / path, snapshot / path)
        else:
            _make(entry, home / path, snapshot / path)
    (snapshot / _LISTING).write_bytes(pickle.dumps(listing))


def complete(snapshot: Path, home: Path, stored: dict[tuple[str, object], Path]) -> None:
    """Adds the files that `take` has left out. `stored` has those of all snapshots, so that equal ones exist once."""
    for path, entry in listing_of(snapshot).items():
        if entry.kind != "file" or entry.size < LARGE or (snapshot / path).exists():
            continue
        source = stored.get((path, entry.content))
        if source is None:
            source = home / path
            if not _has_size_and_time(source, entry):
                raise LinkedFileChanged
        os.link(source, snapshot / path)
        stored[path, entry.content] = snapshot / path


def check_the_links(snapshot: Path, linked: Listing) -> None:
    """Raises `LinkedFileChanged` unless the files that `restore` has linked are still as it left them."""
    if not all(_has_size_and_time(snapshot / path, entry) for path, entry in linked.items()):
        raise LinkedFileChanged


def entry_if_linked(snapshot: Path, path: str, status: os.stat_result) -> Entry | None:
    """Returns the snapshot's entry for the file with this status, if that is the snapshot's own file, unchanged."""
    entry = listing_of(snapshot).get(path)
    with suppress(FileNotFoundError):
        if entry and os.path.samestat(status, os.lstat(snapshot / path)) and _has_size_and_time(snapshot / path, entry):
            return entry
    return None


def _is_linked(path: str, entry: Entry, lasting: Collection[str]) -> bool:
    return entry.kind == "file" and entry.size >= LARGE and kind_of(path) in lasting


def _has_size_and_time(file: Path, entry: Entry) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        status = file.lstat()
        return (status.st_size, status.st_mtime_ns) == (entry.size, entry.modified)
    return False


def cut_short(before: Path, after: Path, path: str, size: int, snapshot: Path) -> Listing:
    """Makes the snapshot of an unfinished write: `before`, with the first `size` bytes of `path` from `after`."""
    listing = listing_of(before)
    listing.pop(path, None)
    take(before, listing, snapshot, before)
    copy_file(after / path, snapshot / path)
    os.truncate(snapshot / path, size)
    whole = listing_of(after)[path]
    listing[path] = whole._replace(content=f"{size} bytes of {whole.content}", size=size)
    (snapshot / _LISTING).write_bytes(pickle.dumps(listing))
    return listing


def listing_of(snapshot: Path) -> Listing:
    return pickle.loads((snapshot / _LISTING).read_bytes())  # type: ignore[no-any-return]


def restore(
    snapshot: Path, home: Path, placed: Listing, renaming: tuple[str, str] | None = None, lasting: Collection[str] = ()
) -> Listing:
    """Puts the home back as it was in the snapshot, and returns the entries of the files that it has linked.

    `placed` is the listing of the snapshot that was last put there. Its copies are kept if they are unchanged.
    `renaming` is a pair of paths, and the second replaces the first inside all copied files and links.
    """
    listing = listing_of(snapshot)
    linked = {path: entry for path, entry in listing.items() if _is_linked(path, entry, lasting)}
    remove_tree(home / OVERLAY)  # the kernel has marked its folders in ways that a listing does not show
    kept = _remove_what_differs(home, listing, placed)
    for path, entry in listing.items():
        if path in linked:
            (home / path).unlink(missing_ok=True)
            os.link(snapshot / path, home / path)
        elif path not in kept:
            _make(entry, snapshot / path, home / path)
            if renaming:
                _rename_within(entry, home / path, *renaming)
    _restore_times(home, listing)
    return linked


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
            is_unchanged = old is not None and size_and_time == (old.size, old.modified)
            is_right = is_unchanged and old == wanted and status.st_nlink == 1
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
        copy_file(source, target)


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
