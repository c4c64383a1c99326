"""Runs code when a library is imported, so that we can patch it without importing it for jobs that do not use it."""

import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# The actions that have not run yet, by the name of their module.
_waiting: defaultdict[str, list[Callable[[ModuleType], object]]] = defaultdict(list)


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Calls `action(module)` now if the module is already imported, and otherwise as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if not _waiting:
        sys.meta_path.insert(0, _Finder())
    _waiting[name].append(action)


class _Finder:
    """An import hook that lets the other finders find a module, and runs the waiting actions once it has loaded."""

    _asking = ""  # the module that we are looking up, since `find_spec` calls this finder again

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _waiting.get(name) or name == self._asking:
            return None
        self._asking = name
        spec = find_spec(name)
        self._asking = ""
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                while _waiting[name]:
                    _waiting[name].pop(0)(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
