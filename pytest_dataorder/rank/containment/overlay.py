"""Changes the view of the file system, and leaves what the user has as it is."""

import errno
import os
import posix
import shutil
import threading
from contextlib import suppress
from hashlib import sha256
from stat import S_ISDIR, S_ISLNK, S_ISREG

from .bounds import Bounds
from .callers import is_a_tool, is_data_code
from .view import REMOVED, Entry, View, failure


class Overlay(View):
    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self._bounds = bounds

    def may_really_change(self, entry: Entry) -> bool:
        """Data code, and any code in a cache, may make files and change those. Data code in a cache may do all."""
        if entry.is_free:
            return True
        if entry.copy or entry.is_removed:
            return False
        is_data, is_new = is_data_code(), not entry.real or self._was_made(entry)
        return (is_data and entry.is_cached) or (is_new and (is_data or entry.is_cached)) or is_a_tool()

    def to_change(self, entry: Entry) -> str:
        """Where to write it, with its contents there."""
        return self._to_write(entry, with_contents=True)

    def to_overwrite(self, entry: Entry) -> str:
        return self._to_write(entry, with_contents=False)

    def to_create(self, entry: Entry) -> str:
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
            posix.rename(source.path, self.to_change(target))
            return
        if source.path == target.path:
            return
        self._refuse_to_replace(source, target)
        if S_ISDIR(target.mode):
            self.rmdir(target)
            target = self.find(target.path, follow=False)
        new = target.path if target.is_free else self._beside_its_siblings(target)
        if source.is_free:
            posix.rename(source.path, new)
        elif is_movable:
            shutil.move(source.path, new)  # perhaps to another disk
        else:
            copy = self._copy_whole(source)
            self._hide(source)
            if S_ISDIR(source.mode):
                _forget_removals(copy)
            posix.rename(copy, new)
        self._hide(target)

    def _refuse_to_replace(self, source: Entry, target: Entry) -> None:
        if target.path.startswith(f"{source.path}/"):
            raise failure(errno.EINVAL)
        if source.path.startswith(f"{target.path}/"):
            raise failure(errno.ENOTEMPTY)
        if target.mode and S_ISDIR(target.mode) != S_ISDIR(source.mode):
            raise failure(errno.EISDIR if S_ISDIR(target.mode) else errno.ENOTDIR)

    def _to_write(self, entry: Entry, *, with_contents: bool) -> str:
        if entry.is_free or entry.is_special:
            return self.location(entry)
        if not self.may_really_change(entry):
            return self._copy(entry, with_contents=with_contents)
        if not entry.real:
            os.makedirs(self._mark_of(entry), exist_ok=True)
            self._make_real(entry.parent)
        return entry.path

    def _copy(self, entry: Entry, *, with_contents: bool) -> str:
        copy = self._beside_its_siblings(entry)
        if entry.copy or not entry.real:
            return copy
        with suppress(FileExistsError):  # another rank was first, and may have written since
            if S_ISDIR(entry.real):
                posix.mkdir(copy)
            elif S_ISLNK(entry.real):
                posix.symlink(posix.readlink(entry.path), copy)
            else:
                draft = f"{self._bounds.scratch}/draft-{os.getpid()}-{threading.get_ident()}"
                shutil.copyfile(entry.path if with_contents and S_ISREG(entry.real) else os.devnull, draft)
                shutil.copystat(entry.path, draft)
                try:
                    posix.link(draft, copy)
                finally:
                    posix.unlink(draft)
        return copy

    def _copy_whole(self, entry: Entry) -> str:
        for each in self.listing(entry) if S_ISDIR(entry.real) else ():
            self._copy_whole(self.child(entry, each.name))
        return self._copy(entry, with_contents=True)

    def _beside_its_siblings(self, entry: Entry) -> str:
        os.makedirs(os.path.dirname(self.diverted(entry)), exist_ok=True)
        return self.diverted(entry)

    def _hide(self, entry: Entry) -> None:
        if entry.real and not entry.is_free:
            folder, name = os.path.split(self.diverted(entry))
            os.makedirs(f"{folder}/{REMOVED}/{name}", exist_ok=True)

    def _make_real(self, folder: Entry | None) -> None:
        """The job may have made the folder into which its data code downloads."""
        if folder and not folder.real:
            self._make_real(folder.parent)
            with suppress(FileExistsError):
                posix.mkdir(folder.path)

    def _was_made(self, entry: Entry | None) -> bool:
        return entry is not None and (posix.access(self._mark_of(entry), os.F_OK) or self._was_made(entry.parent))

    def _mark_of(self, entry: Entry) -> str:
        return f"{self._bounds.temporary}/.dataorder-made/{sha256(os.fsencode(entry.path)).hexdigest()}"


def _forget_removals(folder: str) -> None:
    """Once the user's folder is hidden as a whole."""
    for each in list(posix.scandir(folder)):
        if each.name == REMOVED:
            for name in posix.listdir(each.path):
                posix.rmdir(f"{each.path}/{name}")
            posix.rmdir(each.path)
        elif each.is_dir(follow_symlinks=False):
            _forget_removals(each.path)
