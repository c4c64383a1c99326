"""Holds a background save back for a step. A tiny model is written before the next step ends, and a real one is not."""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...disk.snapshots import WATCHED
from ...patching.file_events import on_file_events, within
from .. import waits

_JOINS = ("join", "result", "_shutdown")


class AsyncSaveDelayer:
    def __init__(self, home: Path, position: Callable[[], int]) -> None:
        self._home, self._position, self._loop = home, position, threading.get_ident()
        self._held: dict[int, tuple[int, threading.Event]] = {}  # by thread: the position at which it may go on
        on_file_events(lambda path: None, self._hold)

    def release(self) -> None:
        for due, gate in list(self._held.values()):
            if due <= self._position():
                gate.set()

    def _hold(self, event: str, path: object) -> None:
        thread = threading.get_ident()
        if event not in ("create", "update") or thread == self._loop or not within(self._home, WATCHED, path):
            return
        if thread in self._held and self._held[thread][0] >= self._position():  # a further file of the same save
            return
        _, gate = self._held[thread] = self._position() + 1, threading.Event()
        deadline = time.monotonic() + waits.FOR_A_WRITER
        while not (gate.wait(waits.POLL) or self._is_waited_for()) and time.monotonic() < deadline:
            pass

    def _is_waited_for(self) -> bool:
        frame = sys._current_frames().get(self._loop)
        while frame and str(frame.f_globals.get("__name__")).startswith(("threading", "queue", "concurrent.")):
            if frame.f_code.co_name in _JOINS:
                return True
            frame = frame.f_back
        return False
