"""Overhears which of its own files a script reads, and which thread writes them."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from ...model.journal import RunFolder
from ...model.snapshots import WATCHED
from ..torch_internals import before_each_save


class FileEvents:
    def __init__(self, folder: RunFolder) -> None:
        self.read: set[str] = set()
        self.notes_reads = True
        self._folder, self._home = folder, os.path.realpath(folder.home) + os.sep
        self._watched = tuple(self._home + name + os.sep for name in WATCHED)
        self._loop = os.getpid(), threading.get_ident()
        self._loop_wrote = False
        sys.addaudithook(self._overhear)
        before_each_save(self._note_write)

    @property
    def saves_in_step(self) -> bool:
        return self._loop_wrote and not self._folder.background_flag.exists()

    def _overhear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "os.rename":
            self._note_write(details[1])
        elif event == "open" and not details[2] & os.O_APPEND:  # a log's own thread appends
            if details[2] & (os.O_WRONLY | os.O_RDWR):
                self._note_write(details[0])
            elif self.notes_reads and (path := self._within_home(details[0])):
                self.read.add(path)

    def _note_write(self, path: object) -> None:
        if not self._within_home(path):
            return
        if (os.getpid(), threading.get_ident()) == self._loop:
            self._loop_wrote = True
        else:
            self._folder.background_flag.touch()

    def _within_home(self, path: object) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        real = os.path.realpath(os.fsdecode(path))
        return real.removeprefix(self._home) if real.startswith(self._watched) else None
