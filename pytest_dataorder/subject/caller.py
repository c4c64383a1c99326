"""The script that calls `dataorder.run`. Each rank runs its top level anew, as it would import a test module."""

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

MODULE = "__dataorder_main__"
_MUTATORS = ("update", "append", "extend", "add", "setdefault")
_first_call: dict[str, int] = {}  # by file: the line of the top-level statement that first called us


@dataclass(frozen=True)
class Caller:
    path: str
    source: str
    line: int  # a rank stops before the top-level statement that holds this line
    package: str | None
    argv: list[str]

    @classmethod
    def find(cls) -> Caller | None:
        """None in a notebook or a REPL, which have no file to run again."""
        main, frame = vars(sys.modules["__main__"]), _top_level_frame()
        path = main.get("__file__")
        if frame is None or not isinstance(path, str) or not path.endswith(".py"):
            return None
        with tokenize.open(path) as file:
            source = file.read()
        return cls(path, source, _first_call.setdefault(path, frame.f_lineno), main.get("__package__"), sys.argv[:])

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self.path) if name == MODULE else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__file__, module.__package__, sys.argv[:] = self.path, self.package, self.argv
        if self.package:
            module.__spec__ = None  # or relative imports would warn that the two disagree
        exec(self._compiled(self._statements()[0]), vars(module))

    def carried_names(self) -> set[str]:
        """Globals that the rerun part reads, and that only the rest of the script sets."""
        nodes = (node for statement in self._statements()[0] for node in ast.walk(statement))
        return {node.id for node in nodes if isinstance(node, ast.Name)} & self._late_names()

    def pickler(self) -> type:
        fresh = _bound(self._compiled(self._statements()[0])) - self._late_names()
        return type("Pickler", (_Pickler,), {"fresh": fresh})

    def _statements(self) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """Those that a rank reruns, and the rest."""
        body = ast.parse(self.source, self.path).body
        rest = [each for each in body if (each.end_lineno or 0) >= self.line or _is_main_guard(each)]
        return [each for each in body if each not in rest], rest

    def _late_names(self) -> set[str]:
        rerun, rest = self._statements()
        declared = (node for statement in (*rerun, *rest) for node in ast.walk(statement))
        globals_ = {name for node in declared if isinstance(node, ast.Global) for name in node.names}
        return _bound(self._compiled(rest)) | globals_ | {name for each in rest for name in _mutated(each)}

    def _compiled(self, statements: list[ast.stmt]) -> CodeType:
        return compile(ast.Module(statements, []), self.path, "exec", dont_inherit=True)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the script's globals by name wherever a rank makes its own."""

    fresh: set[str]

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._main = vars(sys.modules["__main__"])
        self._globals = {**self._main, **{name: _Global(name) for name in self.fresh if not name.startswith("__")}}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
            name = value.__qualname__
            if self._main.get(name) is value and isinstance(self._globals[name], _Global):
                return self._globals[name].__reduce__()
        if isinstance(value, FunctionType) and value.__globals__ is self._main:
            twin = FunctionType(value.__code__, self._globals, value.__name__, value.__defaults__, value.__closure__)
            twin.__kwdefaults__, twin.__qualname__ = value.__kwdefaults__, value.__qualname__
            vars(twin).update(vars(value))
            return super().reducer_override(twin)
        return super().reducer_override(value)


@dataclass(frozen=True)
class _Global:
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _script_global, (self.name,)


def _script_global(name: str) -> Any:
    return getattr(importlib.import_module(MODULE), name)


def _top_level_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals is vars(sys.modules["__main__"])):
        frame = frame.f_back
    return frame


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _bound(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_NAME", "STORE_GLOBAL")}


def _mutated(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if not (isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name)):
            continue
        if isinstance(node.ctx, ast.Store) or getattr(node, "attr", None) in _MUTATORS:
            yield node.value.id
