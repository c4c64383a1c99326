"""Recreates, in each rank, the script that called `dataorder.run`.

Under pytest, a rank imports the test module. A script cannot simply be imported, since it would call `dataorder.run`
again. So a rank reruns only the top-level statements before that call, and the globals that the rest of the script sets
are pickled and sent to it.
"""

from __future__ import annotations

import ast
import dis
import importlib
import sys
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import cloudpickle

MODULE = "__dataorder_main__"  # Ranks import the script under this name, and not as `__main__`.
_MUTATORS = ("update", "append", "extend", "add", "setdefault")
# For each file, the line of the top-level statement that first called `dataorder.run`.
_first_call: dict[str, int] = {}


@dataclass(frozen=True)
class Caller:
    """The script that called `dataorder.run`.

    In a rank it is also the import finder and loader that provides the script as the module `MODULE`.
    """

    path: str
    source: str
    line: int  # A rank stops before the top-level statement that contains this line.
    package: str | None
    argv: list[str]

    @classmethod
    def find(cls) -> Caller | None:
        """Describes the running script. It returns None in a notebook or a REPL, which have no file to run again."""
        main = vars(sys.modules["__main__"])
        frame = _top_level_frame()
        path = main.get("__file__")
        if frame is None or not isinstance(path, str) or not path.endswith(".py"):
            return None
        with tokenize.open(path) as file:
            source = file.read()
        line = _first_call.setdefault(path, frame.f_lineno)
        return cls(path, source, line, main.get("__package__"), sys.argv[:])

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.path) if name == MODULE else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = self.path
        module.__package__ = self.package
        sys.argv[:] = self.argv
        if self.package:
            module.__spec__ = None  # Otherwise relative imports warn that `__package__` and `__spec__` disagree.
        rerun, _ = self._statements()
        exec(self._compiled(rerun), vars(module))

    def carried_names(self) -> set[str]:
        """Returns the globals to send to the ranks: the rerun part names them, but may not give them their value."""
        rerun, _ = self._statements()
        nodes = (node for statement in rerun for node in ast.walk(statement))
        return {node.id for node in nodes if isinstance(node, ast.Name)} & self._late_names()

    def pickler(self) -> type:
        """Returns a pickler class that refers by name to the globals that a rank creates for itself."""
        rerun, _ = self._statements()
        fresh = _assigned_names(self._compiled(rerun)) - self._late_names()
        return type("Pickler", (_Pickler,), {"fresh": fresh})

    def _statements(self) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """Splits the script's top-level statements into those that a rank reruns, and the rest."""
        body = ast.parse(self.source, self.path).body
        rest = [node for node in body if (node.end_lineno or 0) >= self.line or _is_main_guard(node)]
        rerun = [node for node in body if node not in rest]
        return rerun, rest

    def _late_names(self) -> set[str]:
        """Returns the globals that the rest of the script sets or mutates, or that a `global` statement names."""
        rerun, rest = self._statements()
        names = _assigned_names(self._compiled(rest))
        for statement in (*rerun, *rest):
            for node in ast.walk(statement):
                if isinstance(node, ast.Global):
                    names.update(node.names)
        for statement in rest:
            names.update(_mutated_names(statement))
        return names

    def _compiled(self, statements: list[ast.stmt]) -> CodeType:
        return compile(ast.Module(statements, []), self.path, "exec", dont_inherit=True)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the script's globals by name wherever a rank creates its own, and by value otherwise."""

    fresh: set[str]  # The globals that a rank creates for itself. `Caller.pickler` sets this.

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._main = vars(sys.modules["__main__"])
        references = {name: _Global(name) for name in self.fresh if not name.startswith("__")}
        self._globals = {**self._main, **references}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
            name = value.__qualname__
            if self._main.get(name) is value and isinstance(self._globals[name], _Global):
                return self._globals[name].__reduce__()
        if isinstance(value, FunctionType) and value.__globals__ is self._main:
            # cloudpickle sends a function with the globals that it uses. Pickle a copy that sees our references.
            copy = FunctionType(value.__code__, self._globals, value.__name__, value.__defaults__, value.__closure__)
            copy.__kwdefaults__ = value.__kwdefaults__
            copy.__qualname__ = value.__qualname__
            vars(copy).update(vars(value))
            return super().reducer_override(copy)
        return super().reducer_override(value)


@dataclass(frozen=True)
class _Global:
    """A reference to a global of the script. It unpickles as the rank's own value of that global."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _script_global, (self.name,)


def _script_global(name: str) -> Any:
    return getattr(importlib.import_module(MODULE), name)


def _top_level_frame() -> FrameType | None:
    """Returns the frame that is running the top level of `__main__`, if it is on this thread's stack."""
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals is vars(sys.modules["__main__"])):
        frame = frame.f_back
    return frame


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _assigned_names(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_NAME", "STORE_GLOBAL")}


def _mutated_names(statement: ast.stmt) -> Iterator[str]:
    """Yields the variables that a statement seems to change in place, as in `x.a = 1`, `x[0] = 1` or `x.append(1)`."""
    for node in ast.walk(statement):
        if not (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name)):
            continue
        if isinstance(node.ctx, ast.Store) or getattr(node, "attr", None) in _MUTATORS:
            yield node.value.id
