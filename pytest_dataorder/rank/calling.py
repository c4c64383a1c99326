"""Calling functions that users may write with or without a parameter."""

import inspect
from collections.abc import Callable


def needs_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in that does not publish its signature
        return False
    return False
