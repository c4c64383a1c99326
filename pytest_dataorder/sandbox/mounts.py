"""Builds the file system that a sandboxed job sees, in the run's mount namespace.

It is a read-only copy of all mounts, with an overlay mount on each folder that a job might write to. The overlay shows
the user's files, and keeps every change in the run's own folder. Our scratch folders, /dev and /proc stay writable.

The copy is mounted on top of "/". A process stays on the real file system until it calls `change_root`, so each rank's
factory can finish outside the sandbox.
"""

import os
import shutil
import struct
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from ..disk.layers import leads_through_a_link, mirror
from ..records.launch_command import SLURM_CONTROLS
from ..records.sandbox import is_within
from . import libc
from .view import may_have_another_owner

KERNEL_FOLDERS = "/dev", "/proc"  # CUDA fails to start unless /proc is writable
_NEW_ROOT = "/.."  # a path reaches what is mounted on top of "/" only by stepping there

# Each mount costs time in every run, so these stay read-only, except for the places of `_usual_places` within them.
_SYSTEM_FOLDERS = (*KERNEL_FOLDERS, "/boot", "/etc", "/lost+found", "/run", "/snap", "/sys", "/usr", "/var/lib")
_MOST_SUBFOLDERS = 64  # that get a mount each. More are likely the homes of a whole cluster

_MS_BIND, _MS_REC = 0x1000, 0x4000
_MOUNT_SETATTR = 442  # a system call of Linux 5.12, the same on every architecture
_AT_FDCWD, _AT_RECURSIVE = -100, 0x8000
_READ_ONLY = struct.pack("4Q", 1, 0, 0, 0)


def mount_sandbox(upper: str, shared: str, work: Path, writable: Sequence[str]) -> list[str]:
    """Mounts the sandbox's file system, and returns the folders that got an overlay.

    `upper` takes the job's changes, and `shared` holds files that it sees beside the user's. Both mirror the file
    system from its root. `work` is a new folder on the same disk as `upper`, which overlay mounts need.
    """
    places = _usual_places(writable)
    folders = _FolderChooser(places).choose()
    work.mkdir()
    shared = _on_its_own_file_system(shared, work)

    _bind("/", "/")
    libc.call("syscall", _MOUNT_SETATTR, _AT_FDCWD, _NEW_ROOT, _AT_RECURSIVE, _READ_ONLY, len(_READ_ONLY))
    for folder in KERNEL_FOLDERS:
        _bind(folder, _NEW_ROOT + folder)

    for folder in [*folders, *places, *_subfolders_of_others(places, writable)]:
        if is_within(folder, folders):
            with suppress(OSError):  # an earlier run of the job has removed it
                mirror(folder, upper)
    covered = []
    for number, folder in enumerate(folders):
        with suppress(OSError):  # some file systems take no overlay, so that folder stays read-only
            _cover(folder, upper, shared, work / str(number))
            covered.append(folder)

    for folder in writable:
        _bind(folder, _NEW_ROOT + folder)
    for program in _slurm_controls(writable):  # `PATH` does not catch a call by the whole path
        with suppress(OSError):
            _bind(shutil.which("true") or os.devnull, _NEW_ROOT + program)
    for socket in _unix_sockets():  # nobody listens on the socket that an overlay shows
        if is_within(socket, covered) and not is_within(socket, writable):
            with suppress(OSError):
                if Path(socket).is_socket():  # a file may have taken its name since
                    _bind(socket, _NEW_ROOT + socket)
    return covered


def change_root() -> None:
    """Moves this process, with all its threads, into what `mount_sandbox` has built."""
    working_folder = os.getcwd()
    os.chroot(_NEW_ROOT)
    os.chdir("/")
    os.chdir(working_folder)


def _usual_places(writable: Sequence[str]) -> list[str]:
    """Returns the folders where jobs write most. These get an overlay even inside a system folder."""
    named = [os.getcwd(), os.path.expanduser("~"), sysconfig.get_path("purelib"), sysconfig.get_path("scripts")]
    places = {os.path.realpath(place) for place in named if os.path.isdir(place)}
    return sorted(place for place in places if not is_within(place, writable))


class _FolderChooser:
    """Finds the largest folders that can take an overlay.

    An overlay does not show the mounts below its folder. So a folder with such mounts, like "/", is left read-only,
    and its subfolders are covered one by one.
    """

    def __init__(self, places: Sequence[str]) -> None:
        self._places = places
        self._mounts = {mount.mountpoint: mount for mount in psutil.disk_partitions(all=True)}

    def choose(self) -> list[str]:
        folders = list(self._at_or_below("/"))
        for place in self._places:
            if not is_within(place, folders):
                folders = [folder for folder in folders if not is_within(folder, [place])]
                folders += self._at_or_below(place)
        return folders

    def _at_or_below(self, folder: str) -> Iterator[str]:
        mount = self._mounts.get(folder)
        is_automatic = mount is not None and mount.fstype == "autofs"
        mounts_below = [point for point in self._mounts if point != folder and is_within(point, [folder])]
        if not (mounts_below or is_automatic or folder == "/"):
            if mount is None or "ro" not in mount.opts.split(","):
                yield folder
            return
        subfolders = _subfolders(folder)
        if is_automatic or len(subfolders) > _MOST_SUBFOLDERS:  # to open an automatic folder would mount it
            wanted = [*self._places, *mounts_below]
            subfolders = [sub for sub in subfolders if any(is_within(path, [sub]) for path in wanted)]
        for subfolder in subfolders:
            if subfolder not in _SYSTEM_FOLDERS:
                yield from self._at_or_below(subfolder)


def _subfolders(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
    return []


def _subfolders_of_others(places: Sequence[str], writable: Sequence[str]) -> list[str]:
    """Returns the working folder's subfolders that belong to another user or group, as in a team's project."""
    if os.getcwd() not in places:
        return []
    subfolders = _subfolders(os.getcwd())[:_MOST_SUBFOLDERS]
    return [folder for folder in subfolders if may_have_another_owner(folder) and not is_within(folder, writable)]


def _cover(folder: str, upper: str, shared: str, work: Path) -> None:
    """Mounts an overlay on one folder of the new root."""
    if leads_through_a_link(upper, folder):
        raise OSError(f"an earlier run has put a link in the place of {folder}")
    work.mkdir()
    lower = [layer for layer in (shared + folder, folder) if os.path.isdir(layer)]
    # "volatile" spares a sync of the whole disk as the run ends.
    _mount_overlay(_NEW_ROOT + folder, "userxattr,volatile", lowerdir=lower, upperdir=[upper + folder], workdir=[work])


def _on_its_own_file_system(shared: str, work: Path) -> str:
    """Mounts the shared data as a file system of its own, and returns that path.

    The kernel refuses a lower layer that lies within another, as our scratch folder lies within /tmp.
    """
    if not os.path.isdir(shared):
        return shared
    empty, mounted = work / "empty", work / "shared"
    empty.mkdir()
    mounted.mkdir()
    _mount_overlay(str(mounted), "userxattr", lowerdir=[shared, empty])
    return str(mounted)


def _mount_overlay(target: str, options: str, **layers: Sequence[str | Path]) -> None:
    """Mounts an overlay. Its folders are named by descriptors, since a comma or a colon would end a path."""
    with ExitStack() as opened:
        for option, folders in layers.items():
            names = []
            for folder in folders:
                descriptor = os.open(folder, os.O_PATH)
                opened.callback(os.close, descriptor)
                names.append(f"/proc/self/fd/{descriptor}")
            options += f",{option}={':'.join(names)}"
        libc.call("mount", "overlay", target, "overlay", 0, options)


def _bind(source: str, target: str) -> None:
    libc.call("mount", source, target, None, _MS_BIND | _MS_REC, None)


def _slurm_controls(writable: Sequence[str]) -> set[str]:
    """Returns the paths of the programs by which a job could requeue or cancel the user's real jobs."""
    found = (shutil.which(name, path=folder) for name in SLURM_CONTROLS for folder in os.get_exec_path())
    programs = {os.path.realpath(program) for program in found if program}
    return {program for program in programs if not is_within(program, writable)}


def _unix_sockets() -> set[str]:
    """Returns the paths of the Unix sockets that are in use, such as a local database's."""
    rows = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()
    paths = {row.split(maxsplit=7)[-1] for row in rows if row}
    return {os.path.realpath(path) for path in paths if path.startswith("/")}
