"""Refuses requests that would change something on another machine, such as an HTTP POST.

`python_patches.py` has `check_outgoing` look at everything that Python code sends through a socket.
"""

import re
from typing import Any

from ..errors import UsageError
from ..patching.patches import Patch, patch
from .callers import is_data_code

# Every client that is written in Python ends in one of these.
_SENDERS = {"socket:socket": ("send", "sendall"), "ssl:SSLSocket": ("send",), "ssl:SSLObject": ("write",)}
# How such a request begins in HTTP, FTP and SMTP.
_CHANGES = re.compile(rb"(?:POST|PUT|PATCH|DELETE|STOR|APPE|DELE|MKD|RMD|RNFR) [^\s?]+|(?i:MAIL FROM)")


def senders() -> list[Patch]:
    return [patch(owner, name) for owner, names in _SENDERS.items() for name in names]


def check_outgoing(connection: object, data: Any, *rest: object) -> None:
    if request := _CHANGES.match(bytes(data[:100])):
        refuse_to_send(f"`{request[0].decode(errors='replace')}`")


def refuse_to_send(what: str) -> None:
    """Raises UsageError, except in data code, since object stores take a POST or a PUT for a listing or a token."""
    if not is_data_code():
        raise UsageError(
            f"the job tried to send {what}, and a test run uploads nothing: "
            "leave that callback out of the test, or turn that option off"
        )
