"""The one place that changes other libraries. Any number of listeners can share a function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, reduce, update_wrapper
from types import FrameType, MethodType
from typing import Any

from .imports import after_import

Function = Callable[..., Any]

_patches: dict[tuple[object, str], Patch] = {}


def patch(owner: object, name: str) -> Patch:
    """An owner such as "package.module:Class" is patched once that is imported, if that release has the name."""
    key = owner if isinstance(owner, str) else id(owner), name
    if key not in _patches:
        _patches[key] = Patch(owner, name)
    return _patches[key]


def patched() -> list[str]:
    return [str(each) for each in _patches.values() if each.is_installed]


def caller() -> FrameType:
    """In a listener: the code that made the call."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("pytest_dataorder."):
        frame = frame.f_back
    return frame


class Listeners:
    """Each method adds one, and returns a context manager that takes it away again."""

    def __init__(self, original: Any) -> None:
        self.original = self.call = original
        self._wrappers: list[Function] = []  # the innermost first

    def around(self, wrapper: Function) -> ExitStack:
        """`wrapper(call, *arguments)` may change the arguments and the result."""
        return self._add(wrapper, len(self._wrappers))

    def instead(self, function: Function) -> ExitStack:
        return self._add(lambda call, /, *args, **kwargs: function(*args, **kwargs), 0)

    def before(self, listener: Function) -> ExitStack:
        """`listener(*arguments)` gets them as the wrappers have left them, whichever was added first."""

        def tell_and_call(call: Function, /, *args: Any, **kwargs: Any) -> Any:
            listener(*args, **kwargs)
            return call(*args, **kwargs)

        return self._add(tell_and_call, 0)

    def after(self, listener: Function) -> ExitStack:
        def call_and_tell(call: Function, /, *args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            listener(*args, **kwargs)
            return result

        return self._add(call_and_tell, 0)

    def _add(self, wrapper: Function, depth: int) -> ExitStack:
        self._wrappers.insert(depth, wrapper)
        self._link()
        undo = ExitStack()
        undo.callback(self._link)
        undo.callback(self._wrappers.remove, wrapper)
        return undo

    def _link(self) -> None:
        self.call = reduce(lambda inner, wrapper: partial(wrapper, inner), self._wrappers, self.original)


class Patch(Listeners):
    def __init__(self, owner: object, name: str) -> None:
        super().__init__(None)
        self._owner, self._name, self._stand_in = owner, name, None
        if isinstance(owner, str):
            after_import(owner.partition(":")[0], partial(self._find, owner.partition(":")[2]))
        else:
            self._take_hold(owner)

    def __str__(self) -> str:
        return f"{getattr(self._owner, '__name__', type(self._owner).__name__)}.{self._name}"

    @property
    def is_installed(self) -> bool:
        return self._stand_in is not None and bool(self._wrappers)

    def _find(self, inner: str, module: object) -> None:
        owner = getattr(module, inner, None) if inner else module
        if hasattr(owner, self._name):
            self._take_hold(owner)

    def _take_hold(self, owner: object) -> None:
        self._owner, self.original = owner, getattr(owner, self._name)
        self._stand_in = _like(self.original, lambda *args, **kwargs: self.call(*args, **kwargs))
        self._link()

    def _link(self) -> None:
        super()._link()
        if self._stand_in is not None:
            setattr(self._owner, self._name, self._stand_in if self.is_installed else self.original)


def _like(real: Any, call: Function) -> Any:
    """A class has to stay one, for `isinstance` and annotations. Only what became a method in a class does so."""
    if isinstance(real, type):
        methods = {"__call__": staticmethod(call), "__instancecheck__": lambda _, value: isinstance(value, real)}
        return type("StandIn", (type(real),), methods)(real.__name__, (real,), {"__module__": real.__module__})
    binds = hasattr(type(real), "__get__") and not isinstance(real, MethodType)
    return update_wrapper(call if binds else type("Builtin", (), {"__call__": staticmethod(call)})(), real)
