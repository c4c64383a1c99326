"""Reports each file that the job opens or changes, for the code that watches and tears checkpoints.

Most events come from Python's audit hook. torch.save and safetensors open their files in native code, so they are
patched as well.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .audit import audit_events, locate
from .patches import patch
from .torch_internals import before_each_save

# For each audit event that changes a path: the index of that path among the event's details.
_CHANGES = {"os.rename": 1, "os.link": 1, "os.symlink": 1, "os.mkdir": 0, "os.remove": 0, "os.rmdir": 0}


def on_file_events(read: Callable[[Any], None], change: Callable[[str, Any], None]) -> None:
    """Calls `read(path)` before a file is opened for reading, and `change(event, path)` before a path is changed.

    The event is "create", "update" or "append" if a file is opened for writing, and otherwise a key of `_CHANGES`.
    """

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event in _CHANGES:
            change(event, details[_CHANGES[event]])
        elif event == "open":
            path = details[0]
            flags = details[2]
            if flags & os.O_APPEND:
                change("append", path)
            elif flags & (os.O_WRONLY | os.O_RDWR):
                change("create" if flags & (os.O_TRUNC | os.O_EXCL) else "update", path)
            else:
                read(path)

    audit_events().before(on_event)
    before_each_save(lambda path: change("create", path))
    patch("safetensors", "safe_open").before(lambda filename, *_, **__: read(filename))
    patch("safetensors", "serialize_file").before(
        lambda data, filename, *_, **__: change(_safetensors_event(), filename)
    )


def _safetensors_event() -> str:
    """Before 0.8, safetensors writes in place. Later releases rename the whole file, so it is never cut short."""
    release = tuple(int(number) for number in sys.modules["safetensors"].__version__.split(".")[:2])
    return "create" if release < (0, 8) else "update"


def within(
    home: Path, names: Sequence[str], path: object, *, is_write: bool = True, follows_a_link: bool = True
) -> str | None:
    """Returns where a file is really stored, relative to `home`, or None if it is not under one of `names` there."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    real = os.path.realpath(os.fsdecode(path)) if follows_a_link else os.path.join(os.path.realpath(folder), name)
    stored = locate.call(real, is_write)
    if stored is None:
        return None
    relative: str = os.path.relpath(stored, os.path.realpath(home))
    return relative if relative.partition(os.sep)[0] in names else None
