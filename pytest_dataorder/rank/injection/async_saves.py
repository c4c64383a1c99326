"""Delays a script's background save by one step.

A tiny test model is written before the next step ends, and a real one is not. Without the delay, a save that reads
tensors while training changes them would pass. `ScriptWatch` installs this if the plan has `holds_saves`.
"""

import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ...disk.snapshots import WATCHED
from ...patching.file_events import on_file_events, within
from ...patching.patches import patch
from .. import waits

_JOINS = ("join", "result", "_shutdown")  # the functions in which one thread waits for another to finish


class AsyncSaveDelayer:
    """Blocks a background thread as it begins to save, until training has gone on by one batch.

    It must be created in the training loop's thread. `position` returns the number of batches so far.
    """

    def __init__(self, home: Path, position: Callable[[], int]) -> None:
        self._home = home
        self._position = position
        self._training_thread = threading.get_ident()
        self._held: dict[int, tuple[int, threading.Event]] = {}  # by thread: the position at which it may go on
        on_file_events(lambda path: None, self._before_a_change)
        # These read the tensors before they open a file, if they open any. Lightning saves into a buffer first.
        for owner, name in (("torch", "save"), ("safetensors.torch", "save"), ("safetensors.torch", "save_file")):
            patch(owner, name).before(lambda *_, **__: self._hold())

    def release(self) -> None:
        """Lets each thread go on whose delay is over."""
        for due, gate in list(self._held.values()):
            if due <= self._position():
                gate.set()

    def _before_a_change(self, event: str, path: object) -> None:
        if event in ("create", "update") and within(self._home, WATCHED, path):
            self._hold()

    def _hold(self) -> None:
        """Blocks a saving thread until it is released, the training loop waits for it, or the time is up."""
        thread = threading.get_ident()
        if thread == self._training_thread:
            return
        if thread in self._held and self._held[thread][0] >= self._position():  # a further file of the same save
            return
        due = self._position() + 1
        gate = threading.Event()
        self._held[thread] = due, gate
        deadline = time.monotonic() + waits.FOR_A_WRITER
        while not (gate.wait(waits.POLL) or self._is_waited_for()) and time.monotonic() < deadline:
            pass

    def _is_waited_for(self) -> bool:
        """True if the training loop is waiting for a thread, a queue or a future, so that no next step would come."""
        frame = sys._current_frames().get(self._training_thread)
        while frame and str(frame.f_globals.get("__name__")).startswith(("threading", "queue", "concurrent.")):
            if frame.f_code.co_name in _JOINS:
                return True
            frame = frame.f_back
        return False
