"""Watches a rank's imports: they count as progress, and are worth preloading next time."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from ..model.libraries import is_library
from .noise import seed_signature


class ImportWatch:
    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._early: dict[str, bool] = {}
        self._marks: object = None
        sys.meta_path.insert(0, self)

    def note_seeds(self) -> None:
        self._marks = seed_signature()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._early:
            self._early[name] = False  # first, since reading the marks may import something
            self._early[name] = self._marks is None or self._marks == seed_signature()
            self._beat()

    def loaded(self) -> dict[str, bool]:
        """Each library module, and whether it came before the user's code had seeded a global generator."""
        return {name: early for name, early in list(self._early.items()) if is_library(name)}


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Now if the module is imported already, and otherwise as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))


class _AfterImport:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name, self._action, self._asking = name, action, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._asking:
            return None
        self._asking = True
        spec = find_spec(name)
        self._asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
