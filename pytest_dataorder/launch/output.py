"""Collects what a process prints, in bounded space."""

import os
from contextlib import suppress

_KEPT = 16_384  # bytes at each end


class Output:
    """A named pipe that one process prints to. Only the start and the end of what it prints are kept."""

    def __init__(self, path: str) -> None:
        os.mkfifo(path)
        self._path = path
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # as a writer too, so it never reads as ended
        self._head = self._tail = b""
        self._dropped = 0

    def drain(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(16):  # a flood must not keep the launcher from its other duties
                data = os.read(self.descriptor, 1 << 16)
                room = _KEPT - len(self._head)
                self._head += data[:room]
                tail = self._tail + data[room:]
                self._tail = tail[-_KEPT:]
                self._dropped += len(tail) - len(self._tail)

    def close(self) -> str:
        """Removes the pipe, and returns the text without gloo's connection messages."""
        self.drain()
        os.close(self.descriptor)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        lines = (self._head + gap + self._tail).decode(errors="replace").splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith("[Gloo] Rank "))
