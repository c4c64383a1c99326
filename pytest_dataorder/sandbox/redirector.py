"""Redirects the changes that a job's Python code makes to files, and leaves what the user has as it is.

Where an overlay mount can redirect a change, it is left to the kernel, so that native code and other programs see it
too. Every other change goes to the tree of redirected files, which only Python code sees (`view.py`).
"""

from __future__ import annotations

import errno
import os
import posix
import shutil
import threading
from contextlib import suppress
from hashlib import sha256
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ..records.sandbox import DATA_FILES, REMOVED
from .bounds import Bounds
from .callers import is_data_code, is_writing_bytecode
from .view import Entry, View, failure, may_have_another_owner


class Redirector(View):
    """Adds changes to the `View`. The `to_*` methods prepare a write, and return the path to write to.

    A user's file is copied before it is changed, and is hidden by a marker instead of being removed. The methods raise
    the errors that the kernel would raise.
    """

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self._bounds = bounds

    def without_the_overlay(self) -> Redirector:
        """Returns a redirector that redirects every change itself, and leaves none to an overlay mount."""
        return Redirector(self._bounds._replace(covered=()))

    def may_really_change(self, entry: Entry) -> bool:
        """Whether a call may go to the kernel with its path as it is."""
        if entry.is_free:
            return True
        if entry.copy or entry.is_removed or entry.is_shared:
            return False
        return self._is_new_in_a_cache(entry) or self._kernel_redirects(entry) or is_writing_bytecode()

    def would_copy(self, entry: Entry) -> bool:
        """Whether we or the kernel would copy this file, if it were opened for writing."""
        if entry.is_free or entry.copy or self._is_new_in_a_cache(entry):
            return False
        return not posix.access(self._bounds.overlay + entry.path, os.F_OK)

    def to_change(self, entry: Entry) -> str:
        """Returns the path at which to change this file, with its present contents there."""
        return self._to_write(entry, with_contents=True)

    def to_overwrite(self, entry: Entry) -> str:
        """Returns the path at which to write this file anew. Its contents are not copied."""
        return self._to_write(entry, with_contents=False)

    def to_create(self, entry: Entry) -> str:
        """Returns the path at which to create this file, which must not exist yet."""
        if entry.mode:
            raise failure(errno.EEXIST)
        return self.to_change(entry)

    def unlink(self, entry: Entry) -> None:
        if self.may_really_change(entry):
            posix.unlink(entry.path)
            return
        if not entry.mode or S_ISDIR(entry.mode):
            raise failure(errno.EISDIR if entry.mode else errno.ENOENT)
        self._hide(entry)
        if entry.copy:
            posix.unlink(self.diverted(entry))

    def rmdir(self, entry: Entry) -> None:
        if self.may_really_change(entry):
            posix.rmdir(entry.path)
            return
        if not S_ISDIR(entry.mode):
            raise failure(errno.ENOTDIR if entry.mode else errno.ENOENT)
        if self.listing(entry):
            raise failure(errno.ENOTEMPTY)
        self._hide(entry)
        if entry.copy:
            _forget_removals(self.diverted(entry))
            posix.rmdir(self.diverted(entry))

    def rename(self, source: Entry, target: Entry) -> None:
        if not source.mode:
            raise failure(errno.ENOENT)
        is_movable = self.may_really_change(source)
        if is_movable and self.may_really_change(target):
            self._rename_through_the_kernel(source, target)
            return
        if source.path == target.path:
            return
        self._check_rename(source, target)
        self._note_if_data(target)
        if S_ISDIR(target.mode):
            self.rmdir(target)
            target = self.find(target.path, follow=False)
        destination = target.path if target.is_free else self._make_place_for(target)
        if is_movable:
            _move(source.path, destination)
        else:
            copy = self._copy_tree(source)
            self._hide(source)
            if S_ISDIR(source.mode):
                _forget_removals(copy)
            posix.rename(copy, destination)
        self._hide(target)

    def _rename_through_the_kernel(self, source: Entry, target: Entry) -> None:
        try:
            posix.rename(source.path, self.to_change(target))
        except OSError as error:
            # An overlay refuses to rename a folder that the user has, and to rename anything across its edge.
            if error.errno != errno.EXDEV or not self._bounds.covered:
                raise
            self._check_rename(source, target)
            if S_ISDIR(target.mode) and self.listing(target):
                raise failure(errno.ENOTEMPTY) from None
            _move_by_copying(source.path, target.path)

    def _check_rename(self, source: Entry, target: Entry) -> None:
        """Raises the kernel's error if one path lies within the other, or if only one of the two is a folder."""
        if target.path.startswith(f"{source.path}/"):
            raise failure(errno.EINVAL)
        if source.path.startswith(f"{target.path}/"):
            raise failure(errno.ENOTEMPTY)
        if target.mode and S_ISDIR(target.mode) != S_ISDIR(source.mode):
            raise failure(errno.EISDIR if S_ISDIR(target.mode) else errno.ENOTDIR)

    def _to_write(self, entry: Entry, *, with_contents: bool) -> str:
        if entry.is_free or entry.is_special:
            return self.location(entry)
        self._note_if_data(entry)
        if not self.may_really_change(entry):
            return self._copy(entry, with_contents=with_contents)
        if entry.is_cached and not entry.real:
            os.makedirs(self._made_marker(entry), exist_ok=True)
        return entry.path

    def _copy(self, entry: Entry, *, with_contents: bool) -> str:
        """Copies an entry into the redirected tree unless it is there already, and returns its path in that tree."""
        copy = self._make_place_for(entry)
        if entry.copy or not entry.real:
            return copy
        original = self.original(entry)
        with suppress(FileExistsError):  # another rank was first, and may have written since
            if S_ISDIR(entry.real):
                posix.mkdir(copy)
            elif S_ISLNK(entry.real):
                posix.symlink(posix.readlink(original), copy)
            else:
                # Linking a finished draft makes the copy appear whole, and never replaces another rank's.
                draft = f"{self._bounds.scratch}/draft-{os.getpid()}-{threading.get_ident()}"
                shutil.copyfile(original if with_contents and S_ISREG(entry.real) else os.devnull, draft)
                shutil.copystat(original, draft)
                try:
                    posix.link(draft, copy)
                finally:
                    posix.unlink(draft)
        return copy

    def _copy_tree(self, entry: Entry) -> str:
        if S_ISDIR(entry.real):
            for dir_entry in self.listing(entry):
                self._copy_tree(self.child(entry, dir_entry.name))
        return self._copy(entry, with_contents=True)

    def _make_place_for(self, entry: Entry) -> str:
        """Returns an entry's path in the redirected tree, after making the folders above it."""
        os.makedirs(os.path.dirname(self.diverted(entry)), exist_ok=True)
        return self.diverted(entry)

    def _hide(self, entry: Entry) -> None:
        """Leaves a marker that makes the user's file look removed."""
        if entry.real and not entry.is_free:
            folder, name = os.path.split(self.diverted(entry))
            os.makedirs(f"{folder}/{REMOVED}/{name}", exist_ok=True)

    def _kernel_redirects(self, entry: Entry) -> bool:
        """Whether it lies on an overlay mount, and the kernel can copy it and its folders to the upper layer."""
        if not self._bounds.covered or entry.parent is None or not entry.parent.real:
            return False
        while entry.path not in self._bounds.covered:
            if entry.parent is None or entry.is_shared or entry.path in self._bounds.writable:
                return False
            if entry.real and not _can_be_copied_up(entry.path):
                return False
            entry = entry.parent
        return True

    def _note_if_data(self, entry: Entry) -> None:
        """Tells the engine of a file that data code makes, so that the check's later runs can share it."""
        if not entry.mode and is_data_code():
            with open(f"{self._bounds.scratch}/{DATA_FILES}", "ab", buffering=0) as file:
                file.write(os.fsencode(entry.path) + b"\0")

    def _is_new_in_a_cache(self, entry: Entry) -> bool:
        """Whether this lies in a known cache and is no file that the user had, so that it may be written for real."""
        if not entry.is_cached or entry.parent is None or entry.parent.is_shared or not entry.parent.real:
            return False
        return not entry.real or self._was_made_by_a_run(entry)

    def _was_made_by_a_run(self, entry: Entry | None) -> bool:
        """Whether a run of this cell created this entry of a cache, or a folder above it."""
        return entry is not None and (
            posix.access(self._made_marker(entry), os.F_OK) or self._was_made_by_a_run(entry.parent)
        )

    def _made_marker(self, entry: Entry) -> str:
        """Returns the path of the marker which says that a run created this entry of a cache."""
        return f"{self._bounds.temporary}/.dataorder-made/{sha256(os.fsencode(entry.path)).hexdigest()}"


def _can_be_copied_up(path: str) -> bool:
    """Whether an overlay can change this file. In a user namespace it cannot change one of another user or group."""
    if not may_have_another_owner(path):
        return True
    from . import libc

    try:
        libc.call("lchown", path, -1, -1)  # this changes nothing, but it takes a copy in the upper layer
    except OSError:
        return False
    return True


def _move(source: str, target: str) -> None:
    try:
        posix.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _move_by_copying(source, target)


def _move_by_copying(source: str, target: str) -> None:
    """Moves a file or a folder across mounts. The target appears whole, as it would by a rename."""
    draft = f"{os.path.dirname(target)}/.dataorder-draft-{os.getpid()}-{threading.get_ident()}"
    is_a_folder = S_ISDIR(posix.lstat(source).st_mode)
    if is_a_folder:
        shutil.copytree(source, draft, symlinks=True)
    else:
        shutil.copy2(source, draft, follow_symlinks=False)
    os.rename(draft, target)
    if is_a_folder:
        shutil.rmtree(source)
    else:
        os.unlink(source)


def _forget_removals(folder: str) -> None:
    """Deletes the removal markers in a redirected folder.

    They are not needed once the user's whole folder is hidden.
    """
    for dir_entry in list(posix.scandir(folder)):
        if dir_entry.name == REMOVED:
            for name in posix.listdir(dir_entry.path):
                posix.rmdir(f"{dir_entry.path}/{name}")
            posix.rmdir(dir_entry.path)
        elif dir_entry.is_dir(follow_symlinks=False):
            _forget_removals(dir_entry.path)
