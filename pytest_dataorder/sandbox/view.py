"""The file system as a job's Python code sees it. It has three layers, from the top down:

1. what the job has written and we have redirected;
2. the data that the check's first run built, which the later runs share;
3. what the kernel shows: the user's files, perhaps under an overlay mount.

This module calls `posix`, whose functions are the real ones.
"""

from __future__ import annotations

import errno
import os
import posix
import sys
from contextlib import suppress
from stat import S_ISCHR, S_ISDIR, S_ISFIFO, S_ISLNK
from typing import NamedTuple

from ..records.sandbox import REMOVED
from .bounds import Bounds

_NOBODY = 65534
_MOST_LINKS = 40  # as in Linux


class Entry(NamedTuple):
    """What the layers have at one path. A mode is an `st_mode`, or 0 where there is nothing."""

    path: str  # absolute and without links; the root's is empty
    parent: Entry | None
    real: int  # the mode of what the two lower layers have there, unless the job has removed that
    copy: int  # the mode of what the job has put there
    is_free: bool = False  # it lies in a folder that the job may really write to
    is_removed: bool = False  # the job has removed it, or a folder above it
    is_cached: bool = False  # it lies in a known cache
    has_shared: bool = False  # the shared data has this path
    is_shared: bool = False  # of the two lower layers, only the shared data has it

    @property
    def mode(self) -> int:
        return self.copy or self.real

    @property
    def is_special(self) -> bool:
        """A pipe or a device, which holds nothing that a write could change."""
        return S_ISFIFO(self.mode) or S_ISCHR(self.mode)


class View:
    """Finds and lists files across the three layers. It changes nothing; its subclass `Redirector` does."""

    def __init__(self, bounds: Bounds) -> None:
        self._root = bounds.diverted
        self._free = frozenset(bounds.free)
        self._caches = frozenset(bounds.caches)
        self._shared = bounds.shared if posix.access(bounds.shared, os.F_OK) else ""

    @property
    def is_untouched(self) -> bool:
        """Whether the two upper layers are missing, so that a read can go straight to the kernel."""
        return not self._shared and not posix.access(self._root, os.F_OK)

    def absolute(self, path: str | int, dir_fd: int | None = None) -> str:
        """Returns the absolute path, as the job sees it, of a path or a file descriptor."""
        if isinstance(path, int):
            return self.shown(_path_of(path))
        if os.path.isabs(path):
            return path
        return f"{self.shown(posix.getcwd() if dir_fd is None else _path_of(dir_fd))}/{path}"

    def shown(self, location: str) -> str:
        """Returns the path by which the job knows a file that may lie in one of our layers."""
        for layer in (self._root, self._shared):
            if layer and location.startswith(f"{layer}/"):
                return location.removeprefix(layer)
        return location

    def find(self, path: str, *, follow: bool = True) -> Entry:
        """Resolves an absolute path as the kernel would. Only its last name may be missing."""
        entry = root = Entry("", None, _mode("/"), _mode(self._root), has_shared=bool(self._shared))
        names = path.split("/")[::-1]  # a stack, with the next name on top
        links = 0
        while names:
            name = names.pop()
            if not S_ISDIR(entry.mode) and (entry.mode or name):
                raise failure(errno.ENOTDIR if entry.mode else errno.ENOENT)
            if name in ("", ".", ".."):
                if name == "..":
                    entry = entry.parent or root
                continue
            child = self.child(entry, name)
            if S_ISLNK(child.mode) and (follow or names):
                links += 1
                if links > _MOST_LINKS:
                    raise failure(errno.ELOOP)
                target = posix.readlink(self.location(child))
                if os.path.isabs(target):
                    entry = root
                names += target.split("/")[::-1]
            else:
                entry = child
        return entry

    def child(self, parent: Entry, name: str) -> Entry:
        """Looks up one name in a folder, without following a link."""
        path = f"{parent.path}/{name}"
        if parent.is_free or path in self._free:
            return Entry(path, parent, _mode(path), 0, is_free=True)
        copy = 0
        is_removed = parent.is_removed
        if parent.copy:
            copy = _mode(self._root + path)
            is_removed = is_removed or bool(_mode(f"{self.diverted(parent)}/{REMOVED}/{name}"))
        is_cached = parent.is_cached or path in self._caches
        if is_removed:
            return Entry(path, parent, 0, copy, is_removed=True, is_cached=is_cached)
        real = _mode(path)
        shared = _mode(self._shared + path) if parent.has_shared else 0
        is_shared = bool(shared) and not real
        return Entry(
            path, parent, real or shared, copy, is_cached=is_cached, has_shared=bool(shared), is_shared=is_shared
        )

    def diverted(self, entry: Entry) -> str:
        """Returns an entry's path in the top layer, whether or not anything is there."""
        return self._root + entry.path

    def original(self, entry: Entry) -> str:
        """Returns an entry's path in the two lower layers."""
        if entry.is_shared:
            return self._shared + entry.path
        return entry.path or "/"

    def location(self, entry: Entry) -> str:
        """Returns the path at which to read an entry. A user's folder stays theirs, and only its listing is merged."""
        if entry.is_free or S_ISDIR(entry.real) or (entry.real and not entry.copy):
            return self.original(entry)
        return self.diverted(entry)

    def listing(self, folder: Entry) -> list[os.DirEntry[str]]:
        """Lists a folder across all layers, without the names that the job has removed."""
        by_name = {file.name: file for file in posix.scandir(self.location(folder))}
        if S_ISDIR(folder.real) and folder.has_shared:
            by_name = {file.name: file for file in posix.scandir(self._shared + folder.path)} | by_name
        if S_ISDIR(folder.real) and folder.copy:
            with suppress(FileNotFoundError):
                for name in posix.listdir(f"{self.diverted(folder)}/{REMOVED}"):
                    by_name.pop(name, None)
            by_name |= {file.name: file for file in posix.scandir(self.diverted(folder))}
        return [file for name, file in by_name.items() if name != REMOVED or folder.is_free]


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def may_have_another_owner(path: str) -> bool:
    """Whether this file may belong to another user or group.

    In a user namespace, all of those show as `nobody`. We might be that user ourselves.
    """
    status = posix.lstat(path)
    return _NOBODY in (status.st_uid, status.st_gid)


def _mode(path: str) -> int:
    try:
        return posix.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return posix.readlink(f"/proc/self/fd/{descriptor}")
