"""Overhears which files of its checkpoints a job reads, and which thread writes them."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .imports import after_import
from .torch_internals import before_each_save

# Each audit event, and which of its details is the path.
_CHANGES = {"os.rename": 1, "os.link": 1, "os.symlink": 1, "os.mkdir": 0, "os.remove": 0, "os.rmdir": 0}


def on_file_events(read: Callable[[Any], None], change: Callable[[str, Any], None]) -> None:
    """`change(event, path)` runs before it. Opening a file to write it is "create", "update" or "append"."""

    def overhear(event: str, details: tuple[Any, ...]) -> None:
        if event in _CHANGES:
            change(event, details[_CHANGES[event]])
        elif event == "open":
            if details[2] & os.O_APPEND:
                change("append", details[0])
            elif details[2] & (os.O_WRONLY | os.O_RDWR):
                change("create" if details[2] & (os.O_TRUNC | os.O_EXCL) else "update", details[0])
            else:
                read(details[0])

    def overhear_safetensors(module: Any) -> None:
        write = module.serialize_file

        def tell_and_write(data: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
            change("update", filename)  # not "create", since newer releases rename the whole file into place
            return write(data, filename, *args, **kwargs)

        module.serialize_file = tell_and_write

    sys.addaudithook(overhear)
    before_each_save(lambda path: change("create", path))
    after_import("safetensors.torch", overhear_safetensors)


def within(home: Path, names: Sequence[str], path: object) -> str | None:
    """The path from `home`, if it lies under one of these names there."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    relative = os.path.relpath(os.path.realpath(os.fsdecode(path)), os.path.realpath(home))
    return relative if relative.partition(os.sep)[0] in names else None


class FileUse:
    def __init__(
        self, home: Path, names: Sequence[str], background_flag: Path, is_starting: Callable[[], bool]
    ) -> None:
        self.read: set[str] = set()
        self._home, self._names, self._background_flag, self._is_starting = home, names, background_flag, is_starting
        self._loop = os.getpid(), threading.get_ident()
        self._loop_wrote = False
        on_file_events(self._note_read, self._note_change)

    @property
    def saves_in_step(self) -> bool:
        return self._loop_wrote and not self._background_flag.exists()

    def _note_read(self, path: object) -> None:
        if self._is_starting() and (found := within(self._home, self._names, path)):
            self.read.add(found)

    def _note_change(self, event: str, path: object) -> None:
        if event not in ("create", "update", "os.rename") or not within(self._home, self._names, path):
            return
        if (os.getpid(), threading.get_ident()) == self._loop:
            self._loop_wrote = True
        else:
            self._background_flag.touch()
