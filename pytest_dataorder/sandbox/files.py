"""Wrappers for Python's own file functions: `open`, and those of `os`.

Each one asks the `Redirector` where a path really lies, and calls the real function on that. `pathlib`, `shutil` and
`tempfile` are built on these functions, so they need no wrappers. `python_patches.py` installs them.
"""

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

# The functions of `os` that take one path, and what they do with it.
_USES = {
    **dict.fromkeys(("stat", "chdir", "statvfs", "getxattr", "listxattr"), READ),
    **dict.fromkeys(("lstat", "readlink"), READ_LINK),
    **dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr", "removexattr"), CHANGE),
    **dict.fromkeys(("mkdir", "mkfifo", "mknod"), CREATE),
    "lchown": CHANGE_LINK,
}


def wrappers() -> dict[Patch, Function]:
    """Returns a wrapper for each file function. It takes the redirector, the real function and its arguments."""
    by_os_name: dict[str, Function] = {name: partial(_on_a_path, use) for name, use in _USES.items()}
    by_os_name |= {name: partial(_remove, Redirector.unlink) for name in ("remove", "unlink")}
    by_os_name |= {"rmdir": partial(_remove, Redirector.rmdir), "rename": _rename, "replace": _rename}
    by_os_name |= {
        "link": _link,
        "symlink": _symlink,
        "open": _open_descriptor,
        "listdir": _listdir,
        "scandir": _scandir,
    }
    by_os_name |= {"getcwd": _getcwd, "getcwdb": _getcwd, "access": _access}
    by_patch = {patch(os, name): function for name, function in by_os_name.items() if hasattr(os, name)}
    return by_patch | {patch(builtins, "open"): _open, patch(io, "open"): _open}


def use_of(mode: str) -> Use:
    """Returns what `open` does to a file in this mode."""
    if "x" in mode:
        return CREATE
    if "w" in mode:
        return OVERWRITE
    if "a" in mode or "+" in mode:
        return CHANGE
    return READ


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
        if opener := kwargs.get("opener"):
            # The opener decides what is opened, and its own call of `os.open` is redirected.
            location = os.devnull
            kwargs["opener"] = lambda path, flags: opener(os.fspath(file), flags)
        else:
            location = located(redirector, use_of(mode), file)
        opened = call(location, mode, *args, **kwargs)
    # The file object has to show the name that the job gave.
    buffer: Any = getattr(opened, "buffer", opened)
    getattr(buffer, "raw", buffer).name = os.fspath(file)
    return opened


def _open_descriptor(redirector: Redirector, call: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    if flags & os.O_EXCL and flags & os.O_CREAT:
        use = CREATE
    elif flags & os.O_TRUNC:
        use = OVERWRITE
    elif flags & WRITE_FLAGS:
        use = CHANGE
    else:
        use = READ
    with naming(path):
        location = located(redirector, use, path, kwargs.get("dir_fd"), follow=not flags & os.O_NOFOLLOW)
        return call(location, flags, *args, **kwargs)


def _remove(remove: Function, redirector: Redirector, call: Function, path: Any, *, dir_fd: int | None = None) -> None:
    with naming(path):
        entry = entry_of(redirector, path, dir_fd, follow=False)
        if entry:
            remove(redirector, entry)
        else:
            call(path, dir_fd=dir_fd)


def _rename(redirector: Redirector, call: Function, src: Any, dst: Any, **folders: int | None) -> None:
    with naming(src, dst):
        source = entry_of(redirector, src, folders.get("src_dir_fd"), follow=False)
        target = entry_of(redirector, dst, folders.get("dst_dir_fd"), follow=False)
        if source and target:
            redirector.rename(source, target)
        else:
            call(src, dst, **folders)


def _link(redirector: Redirector, call: Function, src: Any, dst: Any, **kwargs: Any) -> None:
    """Links to a copy of the source, since a write through the link would otherwise reach the user's file."""
    folder = kwargs.get("src_dir_fd")
    follow = kwargs.get("follow_symlinks", sys.version_info >= (3, 14) or folder is not None)
    with naming(src, dst):
        os.stat(src, dir_fd=folder, follow_symlinks=follow)  # a missing source is reported before any other error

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
    real = call()
    shown = redirector.shown(os.fsdecode(real))
    return os.fsencode(shown) if isinstance(real, bytes) else shown


def _listdir(redirector: Redirector, call: Function, path: Any = None) -> Any:
    listing = _listing(redirector, path)
    return call(path) if listing is None else [dir_entry.name for dir_entry in listing]


def _scandir(redirector: Redirector, call: Function, path: Any = None) -> Any:
    listing = _listing(redirector, path)
    return call(path) if listing is None else _Scan(iter(listing))


def _listing(redirector: Redirector, path: Any) -> list[_DirEntry] | None:
    """Lists a folder as the job sees it. Returns None if the real function can answer."""
    if redirector.is_untouched:
        return None
    path = "." if path is None else path
    with naming(path):
        folder = entry_of(redirector, redirector.absolute(path) if isinstance(path, int) else path, follow=True)
        given = "" if isinstance(path, int) else os.fspath(path)
        return folder and [_DirEntry(dir_entry, given, folder.path) for dir_entry in redirector.listing(folder)]


class _DirEntry:
    """Replaces `os.DirEntry`, which would show the redirected path and follow links past the redirection."""

    def __init__(self, real: os.DirEntry[str], given: Any, folder: str) -> None:
        self.name = os.fsencode(real.name) if isinstance(given, bytes) else real.name
        self.path = os.path.join(given, self.name)
        self._real = real
        self._absolute = f"{folder}/{real.name}"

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
    """Replaces the iterator that `os.scandir` returns, which is also a context manager."""

    def __init__(self, entries: Iterator[_DirEntry]) -> None:
        self._entries = entries

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def close(self, *raised: object) -> None:
        pass

    __exit__ = close
