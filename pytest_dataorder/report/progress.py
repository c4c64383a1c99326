"""Shows that a slow cell is still running. The plugin and the command give `Progress.show` to the engine to call."""

import time
from collections.abc import Callable

_QUIET_SECONDS = 8  # A cell that is faster than this shows no progress.
_LOG_SECONDS = 30  # The time between two lines when the output is not a terminal.
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """Writes one line that rewrites itself on a terminal, or an occasional new line in a log.

    `terminal_width` returns None when the output is not a terminal.
    """

    def __init__(self, name: str, write: Callable[[str], None], terminal_width: Callable[[], int | None]) -> None:
        self._name = name
        self._write = write
        self._terminal_width = terminal_width
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._is_on_screen = False

    def show(self, text: str) -> None:
        """Shows the text and the elapsed time, unless it is too soon for another update."""
        now = time.monotonic()
        if now < self._due:
            return
        line = f"dataorder: {self._name}: {text}, {now - self._started:.0f} s"
        if width := self._terminal_width():
            prefix = _ERASE_LINE if self._is_on_screen else "\n"
            self._write(prefix + line[1 - width :])  # Keep only the end, so that the line does not wrap.
            self._is_on_screen = True
            self._due = now + 1
        else:
            self._write(f"\n{line} ")
            self._due = now + _LOG_SECONDS

    def clear(self) -> None:
        """Erases the progress line from the terminal, if one was shown."""
        if self._is_on_screen:
            self._write(_ERASE_LINE)
