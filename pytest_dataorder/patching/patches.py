"""The one place that changes other libraries.

`patch(owner, name)` returns the `Patch` of a function or a class. Any number of listeners can be added to it, with
`before`, `after`, `around` and `instead`. While it has any, the library's attribute is replaced by a wrapper that calls
them. `put` replaces things that are not called.

`after_import` runs code when a library is imported, so that we can patch it without importing it for jobs that do not
use it.
"""

from __future__ import annotations

import gc
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial, update_wrapper
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from inspect import getattr_static
from operator import attrgetter
from pkgutil import resolve_name
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

Function = Callable[..., Any]

# Bits of a class's `__flags__`.
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_CAN_BE_A_BASE = 1 << 10  # Py_TPFLAGS_BASETYPE

_patches: dict[tuple[object, str], Patch] = {}
_replaced_names: dict[str, None] = {}  # what `put` has replaced, as an ordered set

# The actions that have not run yet, by the name of their module.
_waiting: defaultdict[str, list[Callable[[ModuleType], object]]] = defaultdict(list)


def patch(owner: object, name: str) -> Patch:
    """Returns the one `Patch` of `owner.name`.

    The owner may be a string such as "package.module:Class". It is then patched once that module is imported, and not
    at all if the installed release lacks the name.
    """
    owner_key = owner if isinstance(owner, str) else id(owner)
    key = owner_key, name
    if key not in _patches:
        _patches[key] = Patch(owner, name)
    return _patches[key]


def put(owner: Any, name: str, value: object) -> None:
    """Permanently replaces something that has no calls to listen to: a value, a property or a whole class."""
    _assign(owner, name, value)
    _replaced_names[f"{owner.__name__}.{name}"] = None


def patched() -> list[str]:
    """The names of everything that is replaced at this moment."""
    installed = [str(known_patch) for known_patch in _patches.values() if known_patch.is_installed]
    return [*installed, *_replaced_names]


def reserve(patches: Iterable[Patch]) -> None:
    """Installs the wrappers of these patches permanently, even while they have no listeners.

    Libraries keep their own references to functions. If those are to our wrappers, a listener that is added later sees
    their calls too.
    """
    replacements = {}  # by the id of the original
    for reserved in patches:
        reserved.is_reserved = True
        reserved.link()
        if reserved.replacement is not None:
            replacements[id(reserved.original)] = reserved.replacement
    # Code such as shutil looks a function up in these sets, to learn which arguments it supports.
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        supported |= {replacements[id(function)] for function in supported if id(function) in replacements}
    # The modules that Python imported as it started already hold references to the originals.
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name not in sys.builtin_module_names:
            classes = [value for value in vars(module).values() if isinstance(value, type)]
            for owner in (module, *classes):
                _replace_references(owner, replacements)


def _replace_references(owner: object, replacements: dict[int, Any]) -> None:
    """Points a module's or a class's attributes, and its functions' default arguments, at our wrappers."""
    for name, value in list(vars(owner).items()):
        function = value.__func__ if type(value) is staticmethod else value
        if replacement := replacements.get(id(function)):
            setattr(owner, name, replacement)
        elif isinstance(value, FunctionType) and value.__defaults__:  # as `unlink=os.unlink` in tempfile
            value.__defaults__ = tuple(replacements.get(id(default), default) for default in value.__defaults__)


def caller() -> FrameType:
    """Returns the nearest stack frame outside this package. In a listener, that is the code that made the call."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("pytest_dataorder."):
        frame = frame.f_back
    return frame


class Listeners:
    """A function with a chain of wrappers around it. `call` runs the whole chain.

    `around`, `instead`, `before` and `after` each add one wrapper, and return a context manager that removes it again.
    """

    def __init__(self, original: Any) -> None:
        self.original = self.call = original
        self._wrappers: list[Function] = []  # the innermost first

    def around(self, wrapper: Function) -> ExitStack:
        """Adds `wrapper(call, *arguments)` outside all others. It may change the arguments and the result."""
        return self._add(wrapper, len(self._wrappers))

    def instead(self, function: Function) -> ExitStack:
        """Calls `function(*arguments)` in place of the original.

        The other wrappers still run, except for those that `before`, `after` or `instead` add later.
        """
        return self._add(lambda call, /, *args, **kwargs: function(*args, **kwargs), 0)

    def before(self, listener: Function) -> ExitStack:
        """Calls `listener(*arguments)` just before the original.

        It gets the arguments as the `around` wrappers have left them, whichever was added first.
        """

        def tell_and_call(call: Function, /, *args: Any, **kwargs: Any) -> Any:
            listener(*args, **kwargs)
            return call(*args, **kwargs)

        return self._add(tell_and_call, 0)

    def after(self, listener: Function) -> ExitStack:
        """Calls `listener(*arguments)` once the original has returned. The listener does not get the result."""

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
        """Rebuilds `call` from the original and the current wrappers."""
        call = self.original
        for wrapper in self._wrappers:
            call = partial(wrapper, call)
        self.call = call


class Patch(Listeners):
    """The listeners of one attribute of a library. Get one with `patch`.

    The attribute holds `replacement` while the patch has listeners or is reserved, and the original otherwise.
    """

    def __init__(self, owner: object, name: str) -> None:
        super().__init__(None)
        self._owner, self._name = owner, name
        self.replacement: Any = None  # None until the attribute has been found
        self.is_reserved = False
        if isinstance(owner, str):
            module_name, _, path_in_module = owner.partition(":")
            after_import(module_name, partial(self._find, path_in_module))
        else:
            self._attach(owner)

    def __str__(self) -> str:
        return f"{getattr(self._owner, '__name__', type(self._owner).__name__)}.{self._name}"

    @property
    def is_installed(self) -> bool:
        return self.replacement is not None and (self.is_reserved or bool(self._wrappers))

    def _find(self, path_in_module: str, module: object) -> None:
        """Attaches to an owner in a module that is now imported, unless this release lacks the owner or the name."""
        with suppress(AttributeError):
            self._attach(attrgetter(path_in_module)(module) if path_in_module else module)

    def _attach(self, owner: object) -> None:
        self.original = getattr(owner, self._name)
        self._owner = owner
        stored = getattr_static(owner, self._name) if isinstance(owner, type) else self.original
        self.replacement = _like(stored, lambda *args, **kwargs: self.call(*args, **kwargs), str(self))
        self.link()

    def link(self) -> None:
        """Rebuilds `call`, and installs or removes the replacement as needed."""
        super().link()
        if self.replacement is not None:
            _assign(self._owner, self._name, self.replacement if self.is_installed else self.original)


def _like(real: Any, call: Function, path: str) -> Any:
    """Makes an object that runs `call` when it is called, and otherwise behaves like `real`.

    A class has to stay a class, for `isinstance` and annotations. And the result may bind `self` as a class attribute
    only if `real` does: a Python function does, and a builtin does not.
    """
    if isinstance(real, type):
        return _class_like(real, call)
    if hasattr(type(real), "__get__") and not isinstance(real, MethodType | staticmethod | classmethod):
        return update_wrapper(call, real)
    # This object does not bind `self`. It is pickled by its name, as a builtin is.
    builtin = {"__call__": staticmethod(call), "__reduce__": lambda _: (resolve_name, (path,))}
    return update_wrapper(type("Builtin", (), builtin)(), real)


def _class_like(real: type, call: Function) -> type:
    """Makes a class that runs `call` when it is instantiated. Subclasses of it behave as usual."""

    def instantiate(kind: Any, *args: Any, **kwargs: Any) -> Any:
        if kind is replacement:
            return call(*args, **kwargs)
        return super(meta, kind).__call__(*args, **kwargs)

    def is_instance(kind: Any, value: object) -> bool:
        return type.__instancecheck__(real if kind is replacement else kind, value)

    meta: Any = type("StandIn", (type(real),), {"__call__": instantiate, "__instancecheck__": is_instance})
    bases = (real,) if real.__flags__ & _CAN_BE_A_BASE else ()
    replacement: type = meta(real.__name__, bases, {"__module__": real.__module__})
    return replacement


def _assign(owner: object, name: str, value: object) -> None:
    """Like `setattr`, but it also works on immutable classes."""
    if isinstance(owner, type) and name in vars(owner) and vars(owner)[name] is value:
        return  # setting it again would be slow, since a change to a class visits all its subclasses
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE:  # as Cython's classes are
        import ctypes

        # Write to the dict behind the class's read-only view, and then invalidate Python's attribute cache.
        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, value)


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
        try:
            spec = find_spec(name)
        finally:
            self._asking = ""
        if spec and spec.loader:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Wraps the loader of one module, to run the waiting actions once that module has loaded.

    The real loader must not be changed, since other modules may share it, as all those in a zip file do.
    """

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)  # `self._real` would recurse in `copy.copy`

    def exec_module(self, module: ModuleType) -> None:
        # Code such as pkg_resources goes by the class of a module's loader, so the module gets the real one.
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        waiting = _waiting[self._spec.name]
        while waiting:
            waiting.pop(0)(module)
