"""Refuses a write that nothing diverted, as Python is about to make it."""

import os
from contextlib import ExitStack
from typing import Any

from ..errors import UsageError
from ..patching.audit import audit_events
from .bounds import Bounds
from .paths import WRITE_FLAGS, entry_of
from .redirector import Redirector

# For each audit event, which of its details are the paths that it changes, each with that of its dir_fd.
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
    disk = Redirector(bounds._replace(diverted=f"{os.devnull}/nothing", shared=""))  # as it really is

    def check(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and (isinstance(details[0], int) or not details[2] & WRITE_FLAGS):
            return
        if event == "sqlite3.connect" and os.fsdecode(details[0]).startswith((":memory:", "file:")):
            return
        for at, folder_at in _PATHS.get(event, {}).items():
            dir_fd = None if folder_at is None or details[folder_at] < 0 else details[folder_at]
            path = details[at]
            if isinstance(path, int) and not os.path.lexists(
                path := disk.absolute(path)
            ):  # a descriptor without a name
                continue
            entry = entry_of(disk, path, dir_fd, follow=event in _FOLLOW_LINKS)
            if entry and not disk.may_really_change(entry) and not (event == "open" and entry.is_special):
                raise UsageError(
                    f"the job tried to change {entry.path} in a way that cannot be diverted (`{event}`), and a test "
                    "run leaves your files alone: write it under {dir} or job.dir, or through the built-in open()"
                )

    return audit_events().before(check)
