"""The one place that changes other libraries. Any number of listeners can share a function."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial, reduce, update_wrapper
from inspect import getattr_static
from operator import attrgetter
from pkgutil import resolve_name
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from .imports import after_import

Function = Callable[..., Any]

_IMMUTABLE, _CAN_BE_A_BASE = 1 << 8, 1 << 10  # flags of a class

_patches: dict[tuple[object, str], Patch] = {}
_values: dict[str, None] = {}


def patch(owner: object, name: str) -> Patch:
    """An owner such as "package.module:Class" is patched once that is imported, if that release has the name."""
    key = owner if isinstance(owner, str) else id(owner), name
    if key not in _patches:
        _patches[key] = Patch(owner, name)
    return _patches[key]


def put(owner: Any, name: str, value: object) -> None:
    """Replaces for good what has no calls to listen to: a value, a property or a whole class."""
    _assign(owner, name, value)
    _values[f"{owner.__name__}.{name}"] = None


def patched() -> list[str]:
    return [*(str(each) for each in _patches.values() if each.is_installed), *_values]


def reserve(patches: Iterable[Patch]) -> None:
    """Puts their stand-ins in place for good, so that a listener also reaches whoever has taken a reference by then."""
    stand_ins = {}
    for each in patches:
        each.is_reserved = True
        each.link()
        if each.stand_in is not None:
            stand_ins[id(each.original)] = each.stand_in
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able |= {stand_ins[id(function)] for function in able if id(function) in stand_ins}
    for name, module in list(sys.modules.items()):  # those that Python imported as it started
        if isinstance(module, ModuleType) and name not in sys.builtin_module_names:
            for owner in (module, *(each for each in vars(module).values() if isinstance(each, type))):
                _exchange(owner, stand_ins)


def _exchange(owner: object, stand_ins: dict[int, Any]) -> None:
    for name, value in list(vars(owner).items()):
        if stand_in := stand_ins.get(id(value.__func__ if type(value) is staticmethod else value)):
            setattr(owner, name, stand_in)
        elif isinstance(value, FunctionType) and value.__defaults__:  # as `unlink=os.unlink` in tempfile
            value.__defaults__ = tuple(stand_ins.get(id(each), each) for each in value.__defaults__)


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
        self.link()
        undo = ExitStack()
        undo.callback(self.link)
        undo.callback(self._wrappers.remove, wrapper)
        return undo

    def link(self) -> None:
        self.call = reduce(lambda inner, wrapper: partial(wrapper, inner), self._wrappers, self.original)


class Patch(Listeners):
    def __init__(self, owner: object, name: str) -> None:
        super().__init__(None)
        self._owner, self._name = owner, name
        self.stand_in: Any = None
        self.is_reserved = False
        if isinstance(owner, str):
            after_import(owner.partition(":")[0], partial(self._find, owner.partition(":")[2]))
        else:
            self._take_hold(owner)

    def __str__(self) -> str:
        return f"{getattr(self._owner, '__name__', type(self._owner).__name__)}.{self._name}"

    @property
    def is_installed(self) -> bool:
        return self.stand_in is not None and (self.is_reserved or bool(self._wrappers))

    def _find(self, inner: str, module: object) -> None:
        with suppress(AttributeError):
            self._take_hold(attrgetter(inner)(module) if inner else module)

    def _take_hold(self, owner: object) -> None:
        self._owner, self.original = owner, getattr(owner, self._name)
        stored = getattr_static(owner, self._name) if isinstance(owner, type) else self.original
        self.stand_in = _like(stored, lambda *args, **kwargs: self.call(*args, **kwargs), str(self))
        self.link()

    def link(self) -> None:
        super().link()
        if self.stand_in is not None:
            _assign(self._owner, self._name, self.stand_in if self.is_installed else self.original)


def _like(real: Any, call: Function, path: str) -> Any:
    """A class has to stay one, for `isinstance` and annotations. Only what became a method in a class does so."""
    if isinstance(real, type):
        methods = {
            "__call__": lambda kind, *args, **kwargs: (call if kind is stand_in else super(meta, kind).__call__)(
                *args, **kwargs
            ),
            "__instancecheck__": lambda kind, value: type.__instancecheck__(real if kind is stand_in else kind, value),
        }
        meta: Any = type("StandIn", (type(real),), methods)
        bases = (real,) if real.__flags__ & _CAN_BE_A_BASE else ()
        stand_in: type = meta(real.__name__, bases, {"__module__": real.__module__})
        return stand_in
    if hasattr(type(real), "__get__") and not isinstance(real, MethodType | staticmethod | classmethod):
        return update_wrapper(call, real)
    builtin = {"__call__": staticmethod(call), "__reduce__": lambda _: (resolve_name, (path,))}
    return update_wrapper(type("Builtin", (), builtin)(), real)


def _assign(owner: object, name: str, value: object) -> None:
    if isinstance(owner, type) and name in vars(owner) and vars(owner)[name] is value:
        return  # a change to a class visits all its subclasses
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE:  # as Cython's classes are
        import ctypes

        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, value)
