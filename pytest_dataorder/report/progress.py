"""Shows that a long cell is still at work."""

import time
from collections.abc import Callable

_QUIET_SECONDS = 8
_LOG_SECONDS = 30


class Progress:
    """One line that rewrites itself on a terminal, and an occasional one in a log."""

    def __init__(self, name: str, write: Callable[[str], None], terminal_width: Callable[[], int | None]) -> None:
        self._name, self._write, self._terminal_width = name, write, terminal_width
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._live = False

    def show(self, text: str) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        line = f"dataorder: {self._name}: {text}, {now - self._started:.0f} s"
        if width := self._terminal_width():
            self._write(("\r\x1b[K" if self._live else "\n") + line[1 - width :])
            self._live, self._due = True, now + 1
        else:
            self._write(f"\n{line} ")
            self._due = now + _LOG_SECONDS

    def clear(self) -> None:
        if self._live:
            self._write("\r\x1b[K")
