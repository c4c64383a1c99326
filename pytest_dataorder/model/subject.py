"""The user's code, packed in one process and unpacked in the ranks."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

import cloudpickle

from ..errors import UsageError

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


@dataclass(frozen=True)
class PackedSubject:
    """A subject on its way to the ranks. Its values stay pickled until `sources` can be imported."""

    sources: Sources
    module: str | None
    job_by_name: bool
    functions: Mapping[str, bytes]  # the factory, and the options that are functions
    arguments: Mapping[str, bytes]
    coverage: Mapping[str, Any] | None

    def open(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.module and self.module in self.sources:
            importlib.import_module(self.module)
        return _unpickled(self.functions), _unpickled(self.arguments)


def pickled(values: Mapping[str, Any]) -> dict[str, bytes]:
    packed = {}
    for name, value in values.items():
        try:
            packed[name] = cloudpickle.dumps(value)
        except Exception as error:
            raise UsageError(
                f"`{name}` cannot be pickled, so it cannot reach the ranks ({error}); build it inside the factory"
            ) from None
    return packed


def _unpickled(packed: Mapping[str, bytes]) -> dict[str, Any]:
    return {name: pickle.loads(data) for name, data in packed.items()}


class SourceFinder:
    """Finds the user's modules where pytest found them, which may be off `sys.path`."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        if isinstance(source, list):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = source
            return spec
        return spec_from_file_location(name, source) if source else None


def receive() -> PackedSubject:
    """Reads this process's packed and makes its modules importable."""
    packed: PackedSubject = pickle.loads(Path(os.environ[SUBJECT_VARIABLE]).read_bytes())
    sys.meta_path.insert(0, SourceFinder(packed.sources))
    return packed
