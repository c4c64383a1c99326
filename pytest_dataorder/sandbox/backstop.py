"""Refuses a write to the user's files that got past the wrappers, just before Python makes it.

Python raises an audit event for each change to a file, however the function was reached (`io.FileIO`, for example, has
no wrapper). `python_patches.py` installs this check beside the wrappers.
"""

import os
from contextlib import ExitStack
from typing import Any

from ..errors import UsageError
from ..patching.audit import audit_events
from .bounds import Bounds
from .paths import WRITE_FLAGS, entry_of
from .redirector import Redirector

# For each audit event: the position of each changed path among its arguments, and the position of that path's dir_fd.
_PATHS: dict[str, dict[int, int | None]] = {
    **{event: {0: None} for event in ("open", "os.truncate", "os.setxattr", "os.removexattr")},
    **{event: {0: 1} for event in ("os.remove", "os.rmdir")},
    **{event: {0: 2} for event in ("os.mkdir", "os.chmod")},
    **{event: {0: 3} for event in ("os.chown", "os.utime")},
    **{event: {0: 2, 1: 3} for event in ("os.rename", "os.link")},
    "os.symlink": {1: 2},
    "sqlite3.connect": {0: None},
}
_FOLLOW_LINKS = ("open", "os.truncate", "sqlite3.connect")


def refuse_other_writes(bounds: Bounds) -> ExitStack:
    """Makes a write that would reach the user's files raise UsageError, until the returned stack is closed."""
    # An event names the path that the kernel will get, so we look at the disk without our own layers.
    disk = Redirector(bounds._replace(diverted=f"{os.devnull}/nothing", shared=""))

    def check(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and (isinstance(details[0], int) or not details[2] & WRITE_FLAGS):
            return
        if event == "sqlite3.connect" and os.fsdecode(details[0]).startswith((":memory:", "file:")):
            return
        for path_index, dir_fd_index in _PATHS.get(event, {}).items():
            dir_fd = None if dir_fd_index is None or details[dir_fd_index] < 0 else details[dir_fd_index]
            path = details[path_index]
            if isinstance(path, int):
                path = disk.absolute(path)
                if not os.path.lexists(path):  # a descriptor without a name
                    continue
            entry = entry_of(disk, path, dir_fd, follow=event in _FOLLOW_LINKS)
            if entry and not disk.may_really_change(entry) and not (event == "open" and entry.is_special):
                raise UsageError(
                    f"the job tried to change {entry.path} in a way that cannot be diverted (`{event}`), and a test "
                    "run leaves your files alone: write it under {dir} or job.dir, or through the built-in open()"
                )

    return audit_events().before(check)
