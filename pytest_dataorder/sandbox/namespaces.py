"""Puts the ranks of a run into one mount namespace, in which they can mount without affecting anyone else.

An ordinary user needs a user namespace for that, which a process can enter only while it has one thread. So a rank
enters as it starts. Nothing changes for it until `mounts.py` does its work, after the factory has run.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import libc

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
_CAPABILITY_VERSION = 0x20080522
_CAPABILITIES = 0xFFFFFFFF  # the first 32, which include all that mounting takes

_owner: int | None = None


def owner() -> int:
    """Returns the id of the process that made our namespace. Ranks with the same owner see the same mounts."""
    if _owner is None:
        raise OSError("this process has no mount namespace of its own")
    return _owner


def enter_a_new_one() -> None:
    """Moves this process into a new mount namespace, and into a new user namespace if that is needed."""
    global _owner
    try:
        libc.call("unshare", _CLONE_NEWNS)  # root can do without a user namespace, and so keeps its rights
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    # Without this, what we mount would show on the host as well.
    libc.call("mount", None, "/", None, _MS_REC | _MS_SLAVE, None)
    _owner = os.getpid()
    _set_capabilities(effective=0, permitted=_CAPABILITIES)


def enter_together(meeting_file: Path) -> None:
    """The first rank to get here makes the namespace, and the others join it."""
    with open(meeting_file, "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if first_rank := file.read():
            _join(int(first_rank))
        else:
            enter_a_new_one()
            file.write(str(os.getpid()))


@contextmanager
def privileged() -> Iterator[None]:
    """Grants the right to mount for the length of a block, and then gives it up for good."""
    _set_capabilities(effective=_CAPABILITIES, permitted=_CAPABILITIES)
    try:
        yield
    finally:
        _set_capabilities(effective=0, permitted=0)


def _join(pid: int) -> None:
    global _owner
    working_folder = os.getcwd()
    with open(f"/proc/{pid}/ns/user") as users, open(f"/proc/{pid}/ns/mnt") as mounts:
        if not os.path.samefile(users.name, "/proc/self/ns/user"):
            libc.call("setns", users.fileno(), _CLONE_NEWUSER)
        libc.call("setns", mounts.fileno(), _CLONE_NEWNS)
    os.chdir(working_folder)
    _owner = pid
    _set_capabilities(effective=0, permitted=_CAPABILITIES)


def _set_capabilities(*, effective: int, permitted: int) -> None:
    """Limits an ordinary user's capabilities.

    A user namespace grants them all, so a job could write to read-only files.
    """
    if os.geteuid() != 0:
        header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
        libc.call("capset", header, struct.pack("6I", effective, permitted, 0, 0, 0, 0))
