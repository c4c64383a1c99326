"""Shows how far a long check has got, with its phase and an estimate of the time that is left."""

import time
from collections import deque
from collections.abc import Callable

from ..engine.status import Status
from .terminal import printable

QUIET_SECONDS = 8  # A cell that is faster than this shows no progress, unless the front end asks for it sooner.
_LOG_SECONDS = 30  # The time between two lines when the output is not a terminal.
_RECENT_RUNS = 6  # The estimate goes by this many, since restarts are often far shorter than the first runs.
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """Writes one line that rewrites itself on a terminal, or an occasional new line in a log.

    `terminal_width` returns None when the output is not a terminal. `line_is_taken` means that the cursor may stand
    behind other output, as it does behind pytest's dots.
    """

    def __init__(
        self, name: str, write: Callable[[str], None], terminal_width: Callable[[], int | None], *, line_is_taken: bool
    ) -> None:
        self._name = printable(name)
        self._write = write
        self._terminal_width = terminal_width
        self._line_is_taken = line_is_taken
        self._started = time.monotonic()
        is_alone_on_a_terminal = not line_is_taken and terminal_width()
        self._due = self._started + (1 if is_alone_on_a_terminal else QUIET_SECONDS)
        self._is_on_screen = False
        self._milestones = deque([(self._started, 0)], maxlen=_RECENT_RUNS + 1)  # times, and the runs done by then

    def show(self, status: Status) -> None:
        """Shows the status, unless it is too soon for another update."""
        now = time.monotonic()
        if status.runs_done < self._milestones[-1][1]:  # a new start, or the next cell of a search
            self._milestones.clear()
        if not self._milestones or status.runs_done > self._milestones[-1][1]:
            self._milestones.append((now, status.runs_done))
        if now < self._due:
            return
        width = self._terminal_width()
        line = self._line(status, now, width)
        if width:
            start = "\n" if self._line_is_taken and not self._is_on_screen else _ERASE_LINE
            self._write(start + line)
            self._is_on_screen = True
            self._due = now + 0.5
        else:
            self._write(f"\n{line} " if self._line_is_taken else f"{line}\n")
            self._due = now + _LOG_SECONDS

    def clear(self) -> None:
        """Erases the bar from the terminal, if one is shown."""
        if self._is_on_screen:
            self._write(_ERASE_LINE)

    def _line(self, status: Status, now: float, width: int | None) -> str:
        from tqdm import tqdm

        (first_time, first_runs), (last_time, last_runs) = self._milestones[0], self._milestones[-1]
        total, rate, form = 0, None, "{desc} [{elapsed}]"
        if status.runs_expected and last_time > first_time:
            total = max(status.runs_expected, status.runs_done + 1)
            rate = (last_runs - first_runs) / (last_time - first_time)
            bar = " |{bar}|" if width else ","
            form = "{desc}" + bar + " {n} of about {total} runs [{elapsed}, about {remaining} left]"
        phase = f"{status.phase} (starting over)" if status.has_started_over else status.phase
        # On a narrow terminal the name would push the estimate out.
        prefix = phase if width and width < 100 + len(self._name) else f"{self._name}: {phase}"
        columns = width - 1 if width else None
        elapsed = now - self._started
        return tqdm.format_meter(status.runs_done, total, elapsed, columns, prefix, True, rate=rate, bar_format=form)
