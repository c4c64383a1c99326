"""Diverts writes into the run's folder. Code that reads a diverted file finds what it wrote."""

from __future__ import annotations

import builtins
import io
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any
from unittest import mock

from ...disk.journal import RunFolder
from ..hooks.imports import after_import
from ..hooks.torch_internals import FILE_WRITER
from .callers import called_by_data_code

_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

Mapper = Callable[[str], str]


class Diversion:
    def __init__(self, folder: RunFolder) -> None:
        self._root = os.path.realpath(folder.diverted)
        caches: list[str | Path] = [Path.home() / ".cache", *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
        free: list[str | Path] = [folder.path, folder.home, tempfile.gettempdir(), "/dev", "/proc", *caches]
        self._free = tuple(os.path.realpath(path) + os.sep for path in free)
        self._inside = threading.local()  # the mappers use the functions that they stand in front of

    def place_for(self, path: str | os.PathLike[str]) -> str:
        """Where a path or a URL lies inside the run's folder."""
        path = os.fspath(path)
        if "://" in path and not path.startswith("file://"):
            return self._root + os.path.normpath(os.sep + path.replace("://", os.sep))
        real = os.path.realpath(os.path.expanduser(path.removeprefix("file://")))
        return real if (real + os.sep).startswith(self._free[0]) else self._root + real

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with ExitStack() as patches:

            def patch(owner: object, name: str, /, **mappers: Mapper | None) -> None:
                patches.enter_context(mock.patch.object(owner, name, self._mapping(getattr(owner, name), mappers)))

            for name in ("stat", "lstat", "listdir", "scandir", "readlink", "access", "chdir"):
                patch(os, name, path=self._existing)
            for name in ("remove", "unlink", "rmdir"):
                patch(os, name, path=self._stand_in)
            for name in ("mkdir", "chmod", "utime", "truncate", "setxattr"):
                if hasattr(os, name):
                    patch(os, name, path=self._copy)
            for name in ("rename", "replace"):
                patch(os, name, src=self._copy, dst=self._new)
            patch(os, "link", src=self._existing, dst=self._new)
            patch(os, "symlink", src=None, dst=self._new)
            patch(shutil, "rmtree", path=self._stand_in)
            patch(FILE_WRITER, "__init__", writer=None, name=self._new)
            after_import("safetensors.torch", lambda it: patch(it, "serialize_file", data=None, filename=self._new))
            after_import("sqlite3", lambda it: patch(it, "connect", database=self._database))
            for owner in (builtins, io):
                patches.enter_context(mock.patch.object(owner, "open", self._opening(owner.open)))
            patches.enter_context(mock.patch.object(os, "open", self._opening_descriptor(os.open)))
            if sys.version_info < (3, 11):  # there pathlib keeps its own references to these functions
                patches.enter_context(mock.patch.object(Path, "_accessor", _LateAccessor(Path._accessor)))  # type: ignore[attr-defined]
            yield

    def _mapping(self, function: Callable[..., Any], mappers: dict[str, Mapper | None]) -> Callable[..., Any]:
        """`mappers` names the function's first parameters in order."""

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
                return function(*args, **kwargs)
            leading = [self._mapped(mapper, value) for mapper, value in zip(mappers.values(), args, strict=False)]
            kwargs = {name: self._mapped(mappers.get(name), value) for name, value in kwargs.items()}
            return function(*leading, *args[len(leading) :], **kwargs)

        return call

    def _opening(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            mapper = self._new if "w" in mode else self._copy if set(mode) & set("ax+") else self._existing
            return function(self._mapped(mapper, file), mode, *args, **kwargs)

        return call

    def _opening_descriptor(self, function: Callable[..., int]) -> Callable[..., int]:
        def call(path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
            mapper = self._copy if flags & _WRITE_FLAGS else self._existing
            return self._mapping(function, {"path": mapper})(path, flags, *args, **kwargs)

        return call

    def _mapped(self, mapper: Mapper | None, value: Any) -> Any:
        if mapper is None or not isinstance(value, str | bytes | os.PathLike) or vars(self._inside).get("mapper"):
            return value
        self._inside.mapper = mapper
        try:
            path = os.fsdecode(value)
            mapped = mapper(path)
            return value if mapped == path else mapped
        finally:
            self._inside.mapper = None

    def _existing(self, path: str) -> str:
        if not os.path.exists(self._root):
            return path
        diverted = self._diverted(path)
        return diverted if os.path.lexists(diverted) and not os.path.isdir(path) else path

    def _new(self, path: str) -> str:
        diverted = self._diverted(path)
        is_free = (diverted.removeprefix(self._root) + os.sep).startswith(self._free)
        if is_free or (not os.path.lexists(diverted) and called_by_data_code()):
            return path
        os.makedirs(os.path.dirname(diverted), exist_ok=True)
        return diverted

    def _copy(self, path: str) -> str:
        """For a change to what may exist already."""
        return self._filled(path, shutil.copyfile)

    def _database(self, path: str) -> str:
        return (
            path if path in ("", ":memory:") or path.startswith("file:") or called_by_data_code() else self._copy(path)
        )

    def _stand_in(self, path: str) -> str:
        """For a removal."""
        return self._filled(path, lambda real, diverted: Path(diverted).touch())

    def _filled(self, path: str, fill: Callable[[str, str], object]) -> str:
        diverted = self._new(path)
        if diverted == path or os.path.lexists(diverted):
            return diverted
        if os.path.isdir(path):
            os.makedirs(diverted, exist_ok=True)
        elif os.path.isfile(path):
            fill(path, draft := f"{diverted}.{os.getpid()}")
            with suppress(FileExistsError):  # another rank was first, and may have written since
                os.link(draft, diverted)
            os.remove(draft)
        return diverted

    def _diverted(self, path: str) -> str:
        folder, name = os.path.split(os.path.abspath(path))
        return self._root + os.path.join(os.path.realpath(folder), name)


class _LateAccessor:
    def __init__(self, accessor: object) -> None:
        self._accessor = accessor

    def __getattr__(self, name: str) -> Any:
        return io.open if name == "open" else getattr(os, name, None) or getattr(self._accessor, name)
