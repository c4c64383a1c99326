"""Turns the paths in a call into the places where the redirector keeps those files.

These are the steps that the wrappers in `files.py` and `native.py` have in common.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .redirector import Redirector
from .view import Entry

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Use(NamedTuple):
    """What a call does with a path."""

    locate: Callable[[Redirector, Entry], str]
    follows_links: bool = True

    @property
    def writes(self) -> bool:
        return self.locate is not Redirector.location


READ = Use(Redirector.location)
READ_LINK = Use(Redirector.location, follows_links=False)
CHANGE = Use(Redirector.to_change)
CHANGE_LINK = Use(Redirector.to_change, follows_links=False)
OVERWRITE = Use(Redirector.to_overwrite)
CREATE = Use(Redirector.to_create, follows_links=False)


def entry_of(redirector: Redirector, given: Any, dir_fd: int | None = None, *, follow: bool) -> Entry | None:
    """Looks up a path that the job gave.

    Returns None for a value that is no path, and for the links to open files, which only the kernel can follow.
    """
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(given)
    if not path:
        return None
    path = redirector.absolute(path, dir_fd)
    if path.startswith(("/proc/", "/dev/fd/", "/dev/std")):
        return None
    return redirector.find(path, follow=follow)


def located(redirector: Redirector, use: Use, given: Any, dir_fd: int | None = None, *, follow: bool = True) -> Any:
    """Returns the path to pass to the real function. For a write, this may copy the user's file first."""
    if not use.writes and redirector.is_untouched:
        return given
    if use is CREATE and isinstance(given, str):
        given = given.rstrip("/") or given
    entry = entry_of(redirector, given, dir_fd, follow=follow and use.follows_links)
    if entry is None:
        return given
    location = use.locate(redirector, entry)
    return os.fsencode(location) if isinstance(os.fspath(given), bytes) else location


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str, default: Any = None) -> Any:
    """Returns one argument of a call, whether it was passed by position or by name."""
    return args[position] if position < len(args) else kwargs.get(name, default)


def with_argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str, value: Any) -> Any:
    """Returns a call's `args` and `kwargs` with one argument replaced. One that was not passed is not added."""
    if position < len(args):
        return (*args[:position], value, *args[position + 1 :]), kwargs
    if name in kwargs:
        return args, {**kwargs, name: value}
    return args, kwargs


@contextmanager
def naming(*given: Any) -> Iterator[None]:
    """Makes an OSError from this block name the paths that the job gave, instead of the redirected ones."""
    try:
        yield
    except OSError as error:
        if error.errno:
            for attribute, path in zip(("filename", "filename2"), given, strict=False):
                setattr(error, attribute, os.fspath(path) if isinstance(path, os.PathLike) else path)
        raise
