"""Python's audit events about files and processes. Listeners get the event and its details."""

import sys
from functools import cache
from typing import Any

from .patches import Listeners

# `locate.call(path, is_write)` tells where a file that the job names is really stored, or None if it is not to be
# watched. The sandbox answers this for the watch on checkpoints, since an event has the path as the job sees it.
locate = Listeners(lambda path, is_write: path)


@cache
def audit_events() -> Listeners:
    """Only from the first time that someone asks, since a hook stays for good and slows even `id()` down."""
    listeners = Listeners(lambda event, details: None)

    def overhear(event: str, details: tuple[Any, ...]) -> None:
        if event.startswith(("open", "os.", "sqlite3.")):
            listeners.call(event, details)

    sys.addaudithook(overhear)
    return listeners
