"""Copies of the folders that a script writes to. A file that did not change is neither read nor copied again."""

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

WATCHED = ("output", *LAYERS)
OPAQUE = "opaque"  # the content of a folder that hides what the user has in it
_LISTING = "listing"


class Entry(NamedTuple):
    kind: Literal["folder", "file", "link", "whiteout"]
    content: int | str | None  # a file's digest, or a link's target
    size: int
    modified: int
    changed: int


Listing = dict[str, Entry]  # by path within the home; a folder comes before what it holds


Skip = Callable[[str, list[str]], bool]  # whether to leave out a folder's contents, given its path and their names


def walk(home: Path, names: Sequence[str] = WATCHED, skip: Skip | None = None) -> dict[str, os.stat_result]:
    """Without what vanishes meanwhile."""
    return {path: found for name in names for path, found in _walk(str(home), name, skip)}


def _walk(home: str, path: str, skip: Skip | None) -> Iterator[tuple[str, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.lstat(f"{home}/{path}")
        yield path, found
        if stat.S_ISDIR(found.st_mode):
            names = sorted(os.listdir(f"{home}/{path}"))
            if not (skip and skip(path, names)):
                for name in names:
                    yield from _walk(home, f"{path}/{name}", skip)


def take(home: Path, listing: Listing, snapshot: Path, earlier: Path | None) -> None:
    """Files that an earlier snapshot has are linked to it."""
    before = listing_of(earlier) if earlier else {}
    snapshot.mkdir()
    for path, entry in listing.items():
        if earlier and entry.kind == "file" and path in before and before[path].content == entry.content:
            os.link(earlier / path, snapshot / path)
        else:
            _make(entry, home / path, snapshot / path)
    (snapshot / _LISTING).write_bytes(pickle.dumps(listing))


def cut_short(before: Path, after: Path, path: str, size: int, snapshot: Path) -> Listing:
    """Makes a snapshot like `before`, with the first bytes of one file that `after` has."""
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
    """Puts the home back as it stood. `placed` is what the last call returned; what is left of that stays.

    In files and links, the second text of `renaming` takes the place of the first.
    """
    listing, kept = listing_of(snapshot), set()
    remove_tree(home / OVERLAY)  # the kernel has marked its folders in ways that a listing does not show
    for path, found in reversed(walk(home).items()):
        wanted, old = listing.get(path), placed.get(path)
        if stat.S_ISDIR(found.st_mode):
            is_right = wanted is not None and wanted.kind == "folder"
        else:
            is_right = old is not None and old == wanted and (found.st_size, found.st_mtime_ns) == old[2:4]
        if is_right:
            kept.add(path)
        else:
            (os.rmdir if stat.S_ISDIR(found.st_mode) else os.unlink)(home / path)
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


def _make(entry: Entry, source: Path, target: Path) -> None:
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
    if entry.kind == "link":
        path.unlink()
        path.symlink_to(str(entry.content).replace(old, new))
    elif entry.kind == "file" and old.encode() in (data := path.read_bytes()):
        mode = path.stat().st_mode
        path.unlink()  # it may be read-only
        path.write_bytes(data.replace(old.encode(), new.encode()))
        path.chmod(mode)


def _restore_times(home: Path, listing: Listing) -> None:
    """Scripts pick their newest checkpoint by mtime or ctime. A ctime cannot be set, but its order can."""
    newest: dict[tuple[str, str], tuple[int, int]] = {}  # among siblings of a kind: the ctime then, and now
    for path, entry in sorted(listing.items(), key=lambda item: item[1].changed):
        kind = os.path.dirname(path), "" if entry.kind == "folder" else os.path.splitext(path)[1]
        then, now = newest.get(kind, (0, 0))
        least = now + (entry.changed > then)
        while (found := os.lstat(home / path)).st_mtime_ns != entry.modified or found.st_ctime_ns < least:
            os.utime(home / path, ns=(entry.modified, entry.modified), follow_symlinks=False)
        newest[kind] = entry.changed, found.st_ctime_ns
