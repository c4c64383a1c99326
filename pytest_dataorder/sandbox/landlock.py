"""Has Linux refuse writes outside some folders, by Landlock. It needs no privilege, and cannot be undone.

The constants are those of <linux/landlock.h>. The kernel tells by a version number which of them it knows.
"""

import os
import posix
import struct
import sys
from collections.abc import Iterable

from . import libc

# Version 1 refuses every rename from one folder to another, so a whole job cannot run under it.
VERSION_FOR_A_JOB = 2
VERSION_WITH_TCP = 4
_VERSION_WITH_THREADS = 8

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # system calls, the same on every architecture
_ASK_FOR_THE_VERSION = 1
_PATH_BENEATH = 1
_ALL_THREADS = 1 << 3
_PR_SET_NO_NEW_PRIVS = 38

_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = 0b1_1111_1111_0000
_MOVE_BETWEEN_FOLDERS = 1 << 13
_TRUNCATE = 1 << 14
_CHANGES_BY_VERSION = {1: _WRITE_FILE | _REMOVE_AND_MAKE, 2: _MOVE_BETWEEN_FOLDERS, 3: _TRUNCATE}
_CONNECT_TCP = 1 << 1


def version() -> int:
    """Returns the kernel's Landlock version, or 0 if it has none or a container's seccomp profile hides it."""
    if sys.platform != "linux":
        return 0
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_FOR_THE_VERSION)
    except OSError:
        return 0


def confine_process(writable: Iterable[str]) -> None:
    """Confines this process and all that it starts. Before Linux 7.0, threads that run already are not reached."""
    flags = _ALL_THREADS if version() >= _VERSION_WITH_THREADS else 0
    _restrict(writable, refused_network=0, flags=flags)


def confine_thread(writable: Iterable[str], *, may_connect: bool) -> None:
    """Confines this thread and all that it starts, and perhaps keeps them from opening TCP connections."""
    refuses_tcp = not may_connect and version() >= VERSION_WITH_TCP
    _restrict(writable, refused_network=_CONNECT_TCP if refuses_tcp else 0, flags=0)


def _restrict(writable: Iterable[str], *, refused_network: int, flags: int) -> None:
    changes = sum(rights for since, rights in _CHANGES_BY_VERSION.items() if since <= version())
    handled = struct.pack("QQ", changes, refused_network)
    ruleset = libc.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for folder in writable:
            _allow(ruleset, folder, changes)
        libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        libc.call("syscall", _RESTRICT_SELF, ruleset, flags)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, folder: str, changes: int) -> None:
    try:
        descriptor = posix.open(folder, os.O_PATH | os.O_DIRECTORY)
    except FileNotFoundError:  # the job has removed it
        return
    try:
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", changes, descriptor), 0)
    finally:
        os.close(descriptor)
