"""A function that is named as `module:function` on the command line, as with `--ids`."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..errors import UsageError


@dataclass(frozen=True)
class NamedFunction:
    """A callable that imports the named function on its first call.

    The module is therefore imported only in a rank, where any files that the import writes are redirected.
    """

    module: str
    function: str
    folder: str  # The working directory of the `dataorder` command.

    @classmethod
    def parse(cls, text: str) -> NamedFunction:
        """Parses `module:function`, and checks that its top-level module exists without importing it."""
        module, _, function = text.partition(":")
        parts = [*module.split("."), *function.split(".")]
        if not all(part.isidentifier() for part in parts):
            raise ValueError(text)
        if PathFinder.find_spec(module.partition(".")[0], [os.getcwd(), *sys.path]) is None:
            raise UsageError(f"there is no module {module}")
        return cls(module, function, os.getcwd())

    def __call__(self, *arguments: Any) -> Any:
        return self._resolved(*arguments)

    @cached_property
    def _resolved(self) -> Any:
        """The function itself. If it is in the running script, it comes from `__main__`, or the script would rerun."""
        is_the_script = Path(sys.argv[0]).resolve() == Path(self.folder, f"{self.module}.py").resolve()
        sys.path.append(self.folder)
        module = "__main__" if is_the_script else self.module
        return resolve_name(f"{module}:{self.function}")
