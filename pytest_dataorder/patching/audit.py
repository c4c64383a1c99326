"""Passes Python's audit events (see `sys.addaudithook`) about files and processes on to listeners."""

import sys
from functools import cache
from typing import Any

from .patches import Listeners

# `locate.call(path, is_write)` tells where a file that the job names is really stored, or None if it is not to be
# watched. An event has the path as the job sees it, so the sandbox wraps this to give the redirected path to the code
# that watches checkpoints.
locate = Listeners(lambda path, is_write: path)


@cache
def audit_events() -> Listeners:
    """Returns the listeners that are called with `(event, details)` for each such event.

    The hook is installed only on the first call, since it cannot be removed and slows down even `id()`.
    """
    listeners = Listeners(lambda event, details: None)

    def on_event(event: str, details: tuple[Any, ...]) -> None:
        if event.startswith(("open", "os.", "sqlite3.")):
            listeners.call(event, details)

    sys.addaudithook(on_event)
    return listeners
