"""Tells of each file that is opened or changed."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .audit import audit_events, locate
from .patches import patch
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

    audit_events().before(overhear)
    before_each_save(lambda path: change("create", path))
    patch("safetensors", "safe_open").before(lambda filename, *_, **__: read(filename))
    # Not "create", since newer releases rename the whole file into place.
    patch("safetensors", "serialize_file").before(lambda data, filename, *_, **__: change("update", filename))


def within(home: Path, names: Sequence[str], path: object, *, is_write: bool = True) -> str | None:
    """The path from `home` at which the file is stored, if it lies under one of these names there."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    stored = locate.call(os.path.realpath(os.fsdecode(path)), is_write)
    if stored is None:
        return None
    relative: str = os.path.relpath(stored, os.path.realpath(home))
    return relative if relative.partition(os.sep)[0] in names else None
