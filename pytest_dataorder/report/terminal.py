"""What the terminal shows about one cell: that it is still running, and then its failures.

The plugin and the command give `Progress.show` to the engine to call. All three entry points in `frontend/` show the
text of `explain`.
"""

import textwrap
import time
from collections.abc import Callable

from ..records.report import CellReport, alike
from ..records.results import Result, Symptom
from ..records.words import listed
from .timeline import timeline

_WIDTH = 160

_QUIET_SECONDS = 8  # A cell that is faster than this shows no progress.
_LOG_SECONDS = 30  # The time between two lines when the output is not a terminal.
_ERASE_LINE = "\r\x1b[K"


def explain(cell: CellReport, rerun: Callable[[str], str] | None = None) -> str:
    """Returns one block of text for each distinct failure. Checks that fail the same way share a block.

    `rerun` takes the name of a check, and returns the command that runs it again.
    """
    blocks = []
    for name, *others in alike(cell.results):
        lines = _failure(name, cell.results[name])
        if others:
            verb = "fails" if len(others) == 1 else "fail"
            lines.append(f"  also   {listed(others, 12)} {verb} the same way")
        if rerun:
            lines.append(f"  rerun  {rerun(name)}")
        blocks.append("\n".join(lines))
    if cell.kept:
        blocks.append(f"checkpoints and histories are kept in {cell.kept}")
    return printable("\n\n".join(blocks))


def printable(text: str) -> str:
    """Escapes all control characters except newlines and tabs."""
    return text.translate(_CONTROL)


def _failure(name: str, result: Result) -> list[str]:
    """Returns the lines for one failed check: its headline, timeline, details, causes and usual fix."""
    lines = [f"{name}: {result.headline}  [{result.symptom or result.status}]", ""]
    if result.traces:
        lines += [f"  {line}" for line in timeline(result.traces, result.epoch or 0)]
        lines.append("")
    lines += [f"  {line}" for line in result.details]
    for cause in result.causes:
        lines += textwrap.wrap(
            cause,
            _WIDTH,
            initial_indent="  cause  ",
            subsequent_indent=" " * 9,
            break_long_words=False,
            break_on_hyphens=False,
        )
    if result.symptom in FIXES:
        lines.append(f"  fix    usually: {FIXES[result.symptom]}")
    return lines


# An error message or a field name must not be able to steer the terminal.
_CONTROL = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


# The usual fix, for the symptoms that have one.
FIXES: dict[Symptom, str] = {
    "hash-seed": "sort the set, or use a stable hash such as zlib.crc32",
    "save-disturbs": "make saving read-only: no draws, no reseeding and no new iterator",
    "uneven": "pad or drop the tail to a multiple of the number of ranks",
}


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
