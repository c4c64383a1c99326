"""Which files of its checkpoint a job reads, and which thread writes them."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from ...patching.file_events import on_file_events, within
from ..identity import this_rank


class FileUse:
    def __init__(
        self,
        home: Path,
        names: Sequence[str],
        background_flag: Path,
        position: Callable[[], int],
        is_us: Callable[[], bool],
    ) -> None:
        self.read: set[str] = set()
        self._home, self._names, self._background_flag = home, names, background_flag
        self._position, self._is_us = position, is_us
        self.written: dict[str, int] = {}  # the position of each file's last write
        self._loop = threading.get_ident()
        self._loop_wrote = False
        on_file_events(self._note_read, self._note_change)

    @property
    def saves_in_step(self) -> bool:
        return self._loop_wrote and not self._background_flag.exists()

    def _note_read(self, path: object) -> None:
        if self._position() or self._is_us():
            return
        if found := within(self._home, self._names, path, is_write=False):
            self.read.add(found)

    def _note_change(self, event: str, path: object) -> None:
        if event not in ("create", "update", "os.rename") or not (found := within(self._home, self._names, path)):
            return
        self.written[found] = self._position()
        if this_rank.is_own_process and threading.get_ident() == self._loop:
            self._loop_wrote = True
        else:
            self._background_flag.touch()
