"""Has Linux confine a thread and all that it starts. It needs no privilege."""

import ctypes
import os
import posix
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # on every architecture
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _CONNECT_TCP = 1 << 1, 1 << 1
# By the version that brought them: writing, removing and making; moving between folders; truncating.
_CHANGES = {1: _WRITE_FILE | 0b1_1111_1111_0000, 2: 1 << 13, 3: 1 << 14}
_KNOWS_TCP = 4


def confine(writable: Iterable[str], *, may_connect: bool) -> None:
    """To writing in these folders, and perhaps to no TCP connection, as far as the kernel has Landlock."""
    libc = ctypes.CDLL(None)
    version = libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1) if sys.platform == "linux" else 0
    if version < 1:
        return
    changes = sum(rights for since, rights in _CHANGES.items() if since <= version)
    handled = struct.pack("QQ", changes, _CONNECT_TCP if version >= _KNOWS_TCP and not may_connect else 0)
    ruleset = libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    for folder in writable:
        with suppress(FileNotFoundError):
            descriptor = posix.open(folder, os.O_PATH)
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", changes, descriptor), 0)
            os.close(descriptor)
    for output in (1, 2):  # which `> /dev/stderr` opens anew
        libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", _WRITE_FILE, output), 0)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
