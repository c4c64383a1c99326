"""Makes a process cheap to fork."""

import ctypes
import sys
from pathlib import Path

_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20


def collapse_heap() -> None:
    """A fork copies the page tables and an exit frees them, which is much of a short rank's time.

    Huge pages need few entries, and a write still copies only 4 kB. Before Linux 6.1 this does nothing.
    """
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, access, *_, name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        if access == "rw-p" and name in ("0", "[heap]") and end - start >= _HUGE_PAGE:  # "0": the inode of no file
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)
