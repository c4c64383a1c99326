"""Leads the paths in a call to where the redirector has put those files."""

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


READ, READ_LINK = Use(Redirector.location), Use(Redirector.location, False)
CHANGE, CHANGE_LINK = Use(Redirector.to_change), Use(Redirector.to_change, False)
OVERWRITE, CREATE = Use(Redirector.to_overwrite), Use(Redirector.to_create, False)


def entry_of(redirector: Redirector, given: Any, dir_fd: int | None = None, *, follow: bool) -> Entry | None:
    """None for what names no file, and for the links to open files, which only the kernel can follow."""
    if not isinstance(given, str | bytes | os.PathLike) or not (path := os.fsdecode(given)):
        return None
    path = redirector.absolute(path, dir_fd)
    return None if path.startswith(("/proc/", "/dev/fd/", "/dev/std")) else redirector.find(path, follow=follow)


def located(redirector: Redirector, use: Use, given: Any, dir_fd: int | None = None, *, follow: bool = True) -> Any:
    if not use.writes and redirector.is_untouched:
        return given
    if use is CREATE and isinstance(given, str):
        given = given.rstrip("/") or given
    if (entry := entry_of(redirector, given, dir_fd, follow=follow and use.follows_links)) is None:
        return given
    location = use.locate(redirector, entry)
    return os.fsencode(location) if isinstance(os.fspath(given), bytes) else location


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str, default: Any = None) -> Any:
    return args[at] if at < len(args) else kwargs.get(name, default)


def with_argument(args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str, value: Any) -> Any:
    if at < len(args):
        return (*args[:at], value, *args[at + 1 :]), kwargs
    return args, {**kwargs, name: value} if name in kwargs else kwargs


@contextmanager
def naming(*given: Any) -> Iterator[None]:
    """An error names the paths that the job gave."""
    try:
        yield
    except OSError as error:
        if error.errno:
            for attribute, path in zip(("filename", "filename2"), given, strict=False):
                setattr(error, attribute, os.fspath(path) if isinstance(path, os.PathLike) else path)
        raise
