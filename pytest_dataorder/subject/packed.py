"""Describes the user's code under test (the subject), and unpacks it in the ranks.

`frontend/` builds a `Subject`. `engine/execute.py` turns that into a `PackedSubject` and pickles it to a file. Each
rank calls `receive` to read the file, and then `PackedSubject.open` to get the factory.
"""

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

SUBJECT_VARIABLE = "DATAORDER_SUBJECT"  # It holds the path of the pickled `PackedSubject`.

# This maps a module's name to its file, or a namespace package's name to its folders.
Sources = Mapping[str, "str | list[str]"]


@dataclass(frozen=True)
class Subject:
    """The factory under test, and where it lives."""

    factory: Callable[..., Any]
    module: str | None
    path: Path | None
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    conftest: Path | None = None  # The file that `import conftest` means for this test. Several can share the name.
    job_by_name: bool = False  # Pass `job` by keyword, since a test may list it anywhere among its fixtures.
    caller: Caller | None = None
    lock_entry_index: int = 0  # How many other factories of the same name asked for a lock entry before this one.
    is_a_script: bool = False  # True if it is known to be a script without running the factory.
    likely_imports: tuple[str, ...] = ()  # Modules worth preloading that no module in this process points to.


@dataclass(frozen=True)
class PackedSubject:
    """A subject on its way to the ranks. Its values stay pickled until the modules in `sources` can be imported."""

    sources: Sources
    module: str | None
    module_code: bytes | None
    folder: Path | None  # The folder of the test's file.
    job_by_name: bool
    functions: Mapping[str, Packed]  # The factory, and the options that are functions.
    arguments: Mapping[str, Packed]
    coverage: Mapping[str, Any] | None
    caller: Caller | None
    caller_globals: Mapping[str, Packed]

    def open(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Imports the user's module or script, and returns the unpickled `functions` and `arguments`."""
        if self.module and self.module in self.sources:
            importlib.import_module(self.module)
        if self.caller and (self.module == "__main__" or self.caller_globals):
            vars(importlib.import_module(MODULE)).update(_unpickled(self.caller_globals))
        return _unpickled(self.functions), _unpickled(self.arguments)


def _unpickled(packed: Mapping[str, Packed]) -> dict[str, Any]:
    return {name: value.unpack() for name, value in packed.items()}


class SourceFinder:
    """An import finder that loads the user's modules from where pytest found them, which may be off `sys.path`."""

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
    """Loads a module from the bytecode that `compiled` made, so that a rank need not compile it."""

    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(self._code)


def compiled(module: str | None, sources: Sources) -> bytes | None:
    """Returns the marshalled bytecode of a module, or None if `sources` has no file for it.

    pytest caches only its own rewrite of a test module, so without this each rank might have to compile it.
    """
    source = sources.get(module or "")
    return marshal.dumps(SourceFileLoader("", source).get_code("")) if isinstance(source, str) else None


def read() -> PackedSubject:
    """Reads this process's subject, without making its modules importable."""
    return pickle.loads(Path(os.environ[SUBJECT_VARIABLE]).read_bytes())  # type: ignore[no-any-return]


def receive() -> PackedSubject:
    """Reads this process's subject and makes its modules importable."""
    packed = read()
    finders: list[Any] = [SourceFinder(packed)]
    if packed.caller:
        finders.append(packed.caller)
    sys.meta_path[:0] = finders
    return packed
