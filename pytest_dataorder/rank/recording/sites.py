"""Where in the user's code something happens, and what that code calls an object."""

import os
import sys
from collections.abc import Iterator
from types import FrameType

from ...subject.libraries import is_installed

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def site() -> str:
    """Such as "train.py:412". Empty if only libraries are at work."""
    frame = next(_users_frames(), None)
    return f"{os.path.basename(_file_of(frame))}:{frame.f_lineno}" if frame else ""


def name_of(thing: object) -> str:
    for frame in _users_frames():
        variables = dict(frame.f_locals)
        for name, value in (*variables.items(), *getattr(variables.get("self"), "__dict__", {}).items()):
            if value is thing and name != "self":
                return name
    return type(thing).__name__


def _users_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = _file_of(frame)
        if not (file.startswith(("<", _OURS)) or is_installed(file)):
            yield frame
        frame = frame.f_back


def _file_of(frame: FrameType) -> str:
    """cloudpickle strips it from the code of a function that it sends by value."""
    file = frame.f_code.co_filename
    return frame.f_globals.get("__file__") or file if file == "<dynamic-code>" else file
