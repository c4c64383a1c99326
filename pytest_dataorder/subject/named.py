"""A function that the command line names as `module:function`."""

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
    """Its module is imported only in a rank, where what that writes is diverted."""

    module: str
    function: str
    folder: str

    @classmethod
    def parse(cls, text: str) -> NamedFunction:
        module, _, function = text.partition(":")
        if not all(part.isidentifier() for name in (module, function) for part in name.split(".")):
            raise ValueError(text)
        if PathFinder.find_spec(module.partition(".")[0], [os.getcwd(), *sys.path]) is None:
            raise UsageError(f"there is no module {module}")
        return cls(module, function, os.getcwd())

    def __call__(self, *arguments: Any) -> Any:
        return self._found(*arguments)

    @cached_property
    def _found(self) -> Any:
        is_the_script = Path(sys.argv[0]).resolve() == Path(self.folder, f"{self.module}.py").resolve()
        sys.path.append(self.folder)
        return resolve_name(f"{'__main__' if is_the_script else self.module}:{self.function}")
