"""Calls into the C library, for the Linux system calls that Python does not wrap."""

import ctypes
import mmap
import os
import sys
from contextlib import suppress
from functools import cache

_PR_SET_CHILD_SUBREAPER = 36


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Calls a function of the C library by name, and raises OSError if it fails."""
    converted: list[object] = []
    for argument in arguments:
        if isinstance(argument, int):
            converted.append(ctypes.c_long(argument))  # `syscall` and `prctl` read whole registers
        elif isinstance(argument, str):
            converted.append(os.fsencode(argument))
        else:
            converted.append(argument)
    result: int = getattr(_library(), function)(*converted)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent exits, so that we can still end it."""
    if sys.platform == "linux":
        _library().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def release_pages_of(file: os.PathLike[str]) -> None:
    """Frees the memory that this process's mappings of a file take. What is used again is read from the file again."""
    with suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        inode, name = str(os.stat(file).st_ino), os.path.basename(file)
        for line in maps.read().splitlines():
            span, _, _, _, mapped_inode, *_ = line.split()
            if mapped_inode == inode and line.endswith(f"/{name}"):
                start, end = (int(address, 16) for address in span.split("-"))
                call("madvise", start, end - start, mmap.MADV_DONTNEED)
