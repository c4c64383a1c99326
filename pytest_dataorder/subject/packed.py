"""The user's code, packed in one process and unpacked in the ranks."""

from __future__ import annotations

import importlib
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from .caller import MODULE, Caller
from .packing import Packed

SUBJECT_VARIABLE = "DATAORDER_SUBJECT"

Sources = Mapping[str, "str | list[str]"]  # a module's file, or the folders of a package that has none


@dataclass(frozen=True)
class Subject:
    """The factory under test, and where it lives."""

    factory: Callable[..., Any]
    module: str | None
    path: Path | None
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    conftest: Path | None = None  # the one that `import conftest` means here; several can share the name
    job_by_name: bool = False  # a test function lists `job` anywhere among its fixtures
    caller: Caller | None = None
    namesakes: int = 0  # how many other factories of this name had a lock entry before it
    is_a_script: bool = False  # known without running the factory
    likely_imports: tuple[str, ...] = ()  # which no module in this process shows


@dataclass(frozen=True)
class PackedSubject:
    """A subject on its way to the ranks. Its values stay pickled until `sources` can be imported."""

    sources: Sources
    module: str | None
    module_code: bytes | None
    folder: Path | None  # of the test's file
    job_by_name: bool
    functions: Mapping[str, Packed]  # the factory, and the options that are functions
    arguments: Mapping[str, Packed]
    coverage: Mapping[str, Any] | None
    caller: Caller | None
    caller_globals: Mapping[str, Packed]

    def open(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.module and self.module in self.sources:
            importlib.import_module(self.module)
        if self.caller and (self.module == "__main__" or self.caller_globals):
            vars(importlib.import_module(MODULE)).update(_unpickled(self.caller_globals))
        return _unpickled(self.functions), _unpickled(self.arguments)


def _unpickled(packed: Mapping[str, Packed]) -> dict[str, Any]:
    return {name: value.unpack() for name, value in packed.items()}


class SourceFinder:
    """Finds the user's modules where pytest found them, which may be off `sys.path`."""

    def __init__(self, packed: PackedSubject) -> None:
        self._packed = packed

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        source = self._packed.sources.get(name)
        if isinstance(source, list):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = source
            return spec
        if source and name == self._packed.module and self._packed.module_code:
            return spec_from_file_location(name, source, loader=_Precompiled(name, source, self._packed.module_code))
        return spec_from_file_location(name, source) if source else None


class _Precompiled(SourceFileLoader):
    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(self._code)


def compiled(module: str | None, sources: Sources) -> bytes | None:
    """pytest caches only its own rewrite of a test module, so each rank might have to compile it."""
    source = sources.get(module or "")
    return marshal.dumps(SourceFileLoader("", source).get_code("")) if isinstance(source, str) else None


def read() -> PackedSubject:
    return pickle.loads(Path(os.environ[SUBJECT_VARIABLE]).read_bytes())  # type: ignore[no-any-return]


def receive() -> PackedSubject:
    """Reads this process's subject and makes its modules importable."""
    packed = read()
    sys.meta_path[:0] = [SourceFinder(packed), *filter(None, [packed.caller])]
    return packed
