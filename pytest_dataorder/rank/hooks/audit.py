"""Python's audit events about files and processes. Listeners get the event and its details."""

import sys
from functools import cache
from typing import Any

from .patches import Listeners


@cache
def audit_events() -> Listeners:
    """Only from the first time that someone asks, since a hook stays for good and slows even `id()` down."""
    listeners = Listeners(lambda event, details: None)

    def overhear(event: str, details: tuple[Any, ...]) -> None:
        if event.startswith(("open", "os.", "sqlite3.")):
            listeners.call(event, details)

    sys.addaudithook(overhear)
    return listeners
