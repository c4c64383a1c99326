"""Wrappers for Python's own functions on files, which lead each path through the redirector."""

from __future__ import annotations

import builtins
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from stat import S_ISDIR, S_ISREG
from typing import Any

from ..patching.patches import Function, Patch, patch
from .paths import CHANGE, CHANGE_LINK, CREATE, OVERWRITE, READ, READ_LINK, WRITE_FLAGS, Use, entry_of, located, naming
from .redirector import Redirector

_USES = {
    **dict.fromkeys(("stat", "chdir", "statvfs", "getxattr", "listxattr"), READ),
    **dict.fromkeys(("lstat", "readlink"), READ_LINK),
    **dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr", "removexattr"), CHANGE),
    **dict.fromkeys(("mkdir", "mkfifo", "mknod"), CREATE),
    "lchown": CHANGE_LINK,
}


def stand_ins() -> dict[Patch, Function]:
    """Each takes the redirector, the real function and its arguments."""
    of_os: dict[str, Function] = {name: partial(_on_a_path, use) for name, use in _USES.items()}
    of_os |= {name: partial(_remove, Redirector.unlink) for name in ("remove", "unlink")}
    of_os |= {"rmdir": partial(_remove, Redirector.rmdir), "rename": _rename, "replace": _rename}
    of_os |= {"link": _link, "symlink": _symlink, "open": _open_descriptor, "listdir": _listdir, "scandir": _scandir}
    of_os |= {"getcwd": _getcwd, "getcwdb": _getcwd, "access": _access}
    found = {patch(os, name): function for name, function in of_os.items() if hasattr(os, name)}
    return found | {patch(builtins, "open"): _open, patch(io, "open"): _open}


def use_of(mode: str) -> Use:
    if "x" in mode:
        return CREATE
    return OVERWRITE if "w" in mode else CHANGE if "a" in mode or "+" in mode else READ


def _on_a_path(use: Use, redirector: Redirector, call: Function, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    with naming(path):
        follow = kwargs.get("follow_symlinks", True)
        return call(located(redirector, use, path, kwargs.get("dir_fd"), follow=follow), *args, **kwargs)


def _access(redirector: Redirector, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return _on_a_path(READ, redirector, call, *args, **kwargs)
    except OSError:
        return False


def _open(redirector: Redirector, call: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if isinstance(file, int):
        return call(file, mode, *args, **kwargs)
    with naming(file):
        if opener := kwargs.get("opener"):  # which decides what is opened, through os.open
            location, kwargs["opener"] = os.devnull, lambda path, flags: opener(os.fspath(file), flags)
        else:
            location = located(redirector, use_of(mode), file)
        opened = call(location, mode, *args, **kwargs)
    buffer: Any = getattr(opened, "buffer", opened)
    getattr(buffer, "raw", buffer).name = os.fspath(file)
    return opened


def _open_descriptor(redirector: Redirector, call: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    use = OVERWRITE if flags & os.O_TRUNC else CHANGE if flags & WRITE_FLAGS else READ
    use = CREATE if flags & os.O_EXCL and flags & os.O_CREAT else use
    with naming(path):
        location = located(redirector, use, path, kwargs.get("dir_fd"), follow=not flags & os.O_NOFOLLOW)
        return call(location, flags, *args, **kwargs)


def _remove(remove: Function, redirector: Redirector, call: Function, path: Any, *, dir_fd: int | None = None) -> None:
    with naming(path):
        entry = entry_of(redirector, path, dir_fd, follow=False)
        remove(redirector, entry) if entry else call(path, dir_fd=dir_fd)


def _rename(redirector: Redirector, call: Function, src: Any, dst: Any, **folders: int | None) -> None:
    with naming(src, dst):
        source = entry_of(redirector, src, folders.get("src_dir_fd"), follow=False)
        target = entry_of(redirector, dst, folders.get("dst_dir_fd"), follow=False)
        redirector.rename(source, target) if source and target else call(src, dst, **folders)


def _link(redirector: Redirector, call: Function, src: Any, dst: Any, **kwargs: Any) -> None:
    """To a copy, or a write through the link would reach the user's file."""
    folder = kwargs.get("src_dir_fd")
    follow = kwargs.get("follow_symlinks", sys.version_info >= (3, 14) or folder is not None)
    with naming(src, dst):
        os.stat(src, dir_fd=folder, follow_symlinks=follow)  # that error comes first

        def link(through: Redirector) -> None:
            source = located(through, CHANGE, src, folder, follow=follow)
            call(source, located(through, CREATE, dst, kwargs.get("dst_dir_fd")), follow_symlinks=False)

        try:
            link(redirector)
        except OSError as error:
            if error.errno != errno.EXDEV:  # no link leads from one overlay mount to another
                raise
            link(redirector.without_the_overlay())


def _symlink(redirector: Redirector, call: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    with naming(src, dst):
        call(src, located(redirector, CREATE, dst, kwargs.get("dir_fd")), *args, **kwargs)


def _getcwd(redirector: Redirector, call: Function) -> str | bytes:
    shown = redirector.shown(os.fsdecode(real := call()))
    return os.fsencode(shown) if isinstance(real, bytes) else shown


def _listdir(redirector: Redirector, call: Function, path: Any = None) -> Any:
    listing = _listing(redirector, path)
    return call(path) if listing is None else [each.name for each in listing]


def _scandir(redirector: Redirector, call: Function, path: Any = None) -> Any:
    listing = _listing(redirector, path)
    return call(path) if listing is None else _Scan(iter(listing))


def _listing(redirector: Redirector, path: Any) -> list[_DirEntry] | None:
    if redirector.is_untouched:
        return None
    path = "." if path is None else path
    with naming(path):
        folder = entry_of(redirector, redirector.absolute(path) if isinstance(path, int) else path, follow=True)
        given = "" if isinstance(path, int) else os.fspath(path)
        return folder and [_DirEntry(each, given, folder.path) for each in redirector.listing(folder)]


class _DirEntry:
    """A real one has the path of the copy, and follows links past the redirection."""

    def __init__(self, real: os.DirEntry[str], given: Any, folder: str) -> None:
        self.name = os.fsencode(real.name) if isinstance(given, bytes) else real.name
        self.path = os.path.join(given, self.name)
        self._real, self._absolute = real, f"{folder}/{real.name}"

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_real"), name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._leads_to(S_ISDIR) if follow_symlinks and self.is_symlink() else self._is("is_dir")

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._leads_to(S_ISREG) if follow_symlinks and self.is_symlink() else self._is("is_file")

    def _is(self, test: str) -> bool:
        return bool(getattr(self._real, test)(follow_symlinks=False))

    def _leads_to(self, test: Callable[[int], bool]) -> bool:
        try:
            return test(self.stat().st_mode)
        except FileNotFoundError:
            return False


class _Scan(Iterator[_DirEntry]):
    def __init__(self, entries: Iterator[_DirEntry]) -> None:
        self._entries = entries

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def close(self, *raised: object) -> None:
        pass

    __exit__ = close
