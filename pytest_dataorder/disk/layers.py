"""Files in the layers of a sandbox, which hold what a job wrote outside {dir}.

The kernel's layer is the upper layer of overlay mounts, and has that format. A removed file is a *whiteout*: a
character device with the number 0. A folder that was removed and made anew is *opaque*: an extended attribute hides
what the user has in it.
"""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..records.sandbox import OVERLAY, REMOVED
from . import files

_OPAQUE = "user.overlay.opaque"
BYTECODE = "__pycache__"


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def make_whiteout(path: str | Path) -> None:
    os.mknod(path, stat.S_IFCHR, 0)


def is_opaque(folder: str | Path) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, _OPAQUE) == b"y"
    return False


def make_opaque(folder: str | Path) -> None:
    os.setxattr(folder, _OPAQUE, b"y")


def copy_file(source: str | Path, target: str | Path) -> None:
    """For `shutil.copytree`, which fails on a whiteout. Pipes and sockets hold nothing, and are left out."""
    status = os.stat(source)
    if is_whiteout(status):
        make_whiteout(target)
    elif stat.S_ISREG(status.st_mode):
        files.copy_file(source, target)
        shutil.copystat(source, target)


def leads_through_a_link(layer: str | Path, path: str) -> bool:
    """Whether a job has put a link on the way to this path in a layer.

    Such a link may lead to the user's real files. Code outside the sandbox must not follow it.
    """
    return os.path.realpath(f"{layer}{path}") != os.path.normpath(os.path.realpath(layer) + path)


def mirror(folder: str, upper: str) -> None:
    """Makes a folder and its parents in the upper layer.

    The kernel would do so at the first write. But in a user namespace it refuses if one of them belongs to another
    user or group, as /home/team above /home/team/me may.
    """
    if os.path.isdir(upper + folder) or leads_through_a_link(upper, folder):
        return
    if folder == "/":
        os.mkdir(upper)
        return
    mirror(os.path.dirname(folder), upper)
    status = os.stat(folder)
    os.mkdir(upper + folder)
    os.chmod(upper + folder, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def hide(path: str, layer: Path) -> None:
    """Makes one of the user's files or folders look removed to a job, by a mark in one layer of its run's home."""
    folder, name = os.path.split(path)
    if layer.name == OVERLAY:
        mirror(folder, str(layer))
        make_whiteout(f"{layer}{path}")
    else:
        os.makedirs(f"{layer}{folder}/{REMOVED}/{name}", exist_ok=True)


def new_files(layer: Path, folder: str = "") -> Iterator[str]:
    """The files and links in a layer that the user does not have, by the paths under which the job saw them."""
    with suppress(OSError):
        for entry in list(os.scandir(f"{layer}{folder}")):
            path = f"{folder}/{entry.name}"
            if not entry.is_dir(follow_symlinks=False):
                if (entry.is_file() or entry.is_symlink()) and not os.path.lexists(path):
                    yield path
            elif _is_a_real_folder(path) or not os.path.lexists(path):
                yield from new_files(layer, path)


def move_without_replacing(source: Path, target: Path) -> None:
    """Moves what the folder `source` has and `target` lacks. Each file or subfolder appears there whole."""
    for entry in list(source.iterdir()):
        destination = target / entry.name
        if not os.path.lexists(destination):
            if not is_whiteout(entry.lstat()):
                _move_whole(entry, destination)
        elif _is_a_real_folder(entry) and _is_a_real_folder(destination):
            move_without_replacing(entry, destination)


def _move_whole(source: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".dataorder-", dir=target.parent) as beside:
        draft = shutil.move(source, beside, copy_function=copy_file)  # perhaps from another disk
        if not os.path.lexists(target):
            os.rename(draft, target)


def _is_a_real_folder(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
