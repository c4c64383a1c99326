"""Writes the files that users keep, such as reports and locks, and copies and removes our own scratch files."""

import fcntl
import io
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from ..errors import UsageError

_FICLONE = 0x40049409  # Linux's request for a reflink, which `fcntl` names only from Python 3.12 on


def write_atomically(path: Path, text: str) -> None:
    """Replaces a file in one step. A reader sees the old file or the new one, and a failed write loses nothing."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def refuse_unwritable(path: Path) -> None:
    """Raises `UsageError` if a report cannot be written to this path, so that users learn it before the tests run."""
    if path.suffix.lower() not in (".json", ".html", ".md"):
        raise UsageError(f"the report {path} has to end in .json, .html or .md")
    folder = next(parent for parent in path.parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        problem = "it is a folder" if path.is_dir() else f"{folder} is not a writable folder"
        raise UsageError(f"cannot write the report {path}: {problem}")


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copies a file and its mode. On a file system such as XFS or Btrfs, both share their blocks until one changes."""
    try:
        with open(source, "rb") as original, open(target, "wb") as copy:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copymode(source, target)


def remove_tree(folder: str | Path) -> None:
    """Removes one of our own folders, even if a job or an overlay mount has left read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, subfolders, _ in os.walk(folder):
        for name in subfolders:
            path = os.path.join(parent, name)
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def is_binary(file: str | Path) -> bool:
    """True if the file has a zero byte near its start. It is False for a file that cannot be read."""
    with suppress(OSError), open(file, "rb") as opened:
        return b"\0" in opened.read(io.DEFAULT_BUFFER_SIZE)
    return False
