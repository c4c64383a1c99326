"""Reads the stack to find the user's current line and variable names, so that messages can point to them."""

import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from ...subject.libraries import is_users_code

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def site() -> str:
    """Returns the user's innermost line, such as "train.py:412". It is empty if the stack has no user code."""
    frame = next(_users_frames(), None)
    return f"{os.path.basename(_file_of(frame))}:{frame.f_lineno}" if frame else ""


def name_of(thing: object) -> str:
    """Returns the name of a variable or `self` attribute in the user's code that holds `thing`, or its class name."""
    for frame in _users_frames():
        variables = dict(frame.f_locals)
        for name, value in (*variables.items(), *getattr(variables.get("self"), "__dict__", {}).items()):
            if value is thing and name != "self":
                return name
    return type(thing).__name__


def _users_frames() -> Iterator[FrameType]:
    """Yields the frames that belong neither to the plugin nor to an installed library, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        file = _file_of(frame)
        if is_users_code(file) and not file.startswith("<") and not is_ours(file):
            yield frame
        frame = frame.f_back


def is_ours(file: str) -> bool:
    return file.startswith(_OURS + os.sep)


def _file_of(frame: FrameType) -> str:
    return file_of_code(frame.f_code, frame.f_globals)


def file_of_code(code: CodeType, its_globals: Mapping[str, Any]) -> str:
    """Returns a function's file name. cloudpickle strips that from the code of a function that it sends by value."""
    if code.co_filename == "<dynamic-code>":
        return its_globals.get("__file__") or code.co_filename
    return code.co_filename
