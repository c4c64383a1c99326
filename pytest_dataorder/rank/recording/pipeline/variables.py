"""Finds the variables that some objects hold, within bounds, and describes or sets each."""

from __future__ import annotations

import io
import logging
import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from functools import partial
from itertools import islice
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy
import torch
from torch.utils.data import DataLoader
from xxhash import xxh3_64_intdigest

from ....patching.draws import GLOBAL, KINDS
from ....patching.torch_internals import LoaderIterator
from ....records.variables import Address, Variable
from ....subject.libraries import is_installed, is_library
from ..sites import file_of_code
from .bytecode import site_of_assignment

_MOST_VARIABLES = 2000  # that one search finds
_MOST_ITEMS = 32  # that it follows in each list, tuple or dict
_MOST_BYTES = 4_000_000  # of one value. A larger one is compared by its length, and cannot be set.
_LONGEST_SHOWN = 50

_VALUES = (type(None), int, float, str, bytes, numpy.ndarray, numpy.generic, torch.Tensor, set, frozenset, *KINDS)
_CONTAINERS = (list, tuple, dict, deque)
# Code, and what is no part of a data pipeline. Generators and DataLoaders are read as they run.
_LEFT_OUT = (
    *(type, ModuleType, FunctionType, BuiltinFunctionType, MethodType, GeneratorType, logging.Logger, io.IOBase),
    *(torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, DataLoader, LoaderIterator),
)


class Slot(NamedTuple):
    """A place that holds a value: an attribute, an item or a local variable."""

    name: str
    value: Any
    assign: Callable[[Any], object] | None = None
    site: str = ""
    is_in_a_library: bool = False


def is_an_object(value: Any) -> bool:
    """True for something that is followed into its attributes, and not compared as a whole."""
    return not isinstance(value, (*_VALUES, *_CONTAINERS)) and not _is_left_out(value) and bool(_attributes(value))


def _is_left_out(value: Any) -> bool:
    return isinstance(value, _LEFT_OUT) or type(value).__module__.startswith("pytest_dataorder.")


def slots_in(roots: Iterable[Slot], names: dict[int, str]) -> Iterator[Slot]:
    """Yields the slots with values that can be reached from `roots`, breadth first.

    `names` has the name of each object that was reached, by its id. Those that are in it already are not entered.
    """
    queue = deque(roots)
    for _ in range(_MOST_VARIABLES):
        if not queue:
            return
        slot = queue.popleft()
        if _is_left_out(slot.value) or id(slot.value) in names:
            continue
        if is_an_object(slot.value):
            names[id(slot.value)] = slot.name
            queue += _attribute_slots(slot)
        else:
            yield slot
            queue += _item_slots(slot)


def _attributes(owner: Any) -> dict[str, Any]:
    """Reads `__dict__` and `__slots__` without running any of the user's code."""
    attributes = {}
    with suppress(AttributeError):
        attributes.update(object.__getattribute__(owner, "__dict__"))
    for kind in type(owner).__mro__:
        for name in vars(kind).get("__slots__", ()):
            with suppress(AttributeError):
                attributes[name] = object.__getattribute__(owner, name)
    return {name: value for name, value in attributes.items() if not name.startswith(("__", "_dataorder"))}


def _attribute_slots(slot: Slot) -> Iterator[Slot]:
    owner = slot.value
    is_in_a_library = is_library(type(owner).__module__)
    for name, value in _attributes(owner).items():
        assign = partial(object.__setattr__, owner, name)
        yield Slot(f"{slot.name}.{name}", value, assign, _site_of_attribute(type(owner), name), is_in_a_library)


def _site_of_attribute(kind: type, name: str) -> str:
    """Returns the first line of the user's that assigns the attribute in a method, preferring `__init__`."""
    methods = [method for base in kind.__mro__ for method in vars(base).values() if isinstance(method, FunctionType)]
    for method in sorted(methods, key=lambda method: method.__name__ != "__init__"):
        file = file_of_code(method.__code__, method.__globals__)
        if not is_installed(file) and (site := site_of_assignment(method.__code__, file, name)):
            return site
    return ""


def _item_slots(slot: Slot) -> Iterator[Slot]:
    """Yields a short container's items, as the state of each source of a mixture may lie in one."""
    container = slot.value
    if not isinstance(container, _CONTAINERS) or len(container) > _MOST_ITEMS:
        return
    for key, item in container.items() if isinstance(container, dict) else enumerate(container):
        is_named = isinstance(container, dict) and isinstance(key, str | int)
        if is_named or _holds_state(item):
            assign = None if isinstance(container, tuple) else partial(operator.setitem, container, key)
            yield slot._replace(name=f"{slot.name}[{key!r}]", value=item, assign=assign)


def _holds_state(item: Any) -> bool:
    """False for the items of a list of tokens or documents, which count as one value."""
    if isinstance(item, list | tuple):
        return any(map(is_an_object, islice(item, 4)))
    return type(item) in KINDS or isinstance(item, dict | Iterator) or is_an_object(item)


def describe(slot: Slot, address: Address) -> Variable:
    value = slot.value
    size = None
    if isinstance(value, Sized) and not isinstance(value, str):
        with suppress(TypeError):  # an array without dimensions
            size = len(value)
    pickled = _pickled(value)
    # A generator's pickle may have more than its state, such as the seed that it began with.
    compared = _pickled(KINDS[type(value)].get_state(value)) if type(value) in KINDS else pickled
    return Variable(
        address,
        digest=xxh3_64_intdigest(compared or str(size).encode()),
        pickled=pickled if slot.assign or type(value) in KINDS else None,
        size=size,
        shown=_shown(value, size),
        site=slot.site,
        is_in_a_library=slot.is_in_a_library,
        is_a_global_rng=any(value is rng for rng in GLOBAL.values()),
    )


def _shown(value: Any, size: int | None) -> str:
    if (size or 0) > _LONGEST_SHOWN or not isinstance(value, (*_VALUES, *_CONTAINERS)):
        return ""
    text = repr(value.tolist() if isinstance(value, numpy.ndarray | numpy.generic | torch.Tensor) else value)
    return text if len(text) <= _LONGEST_SHOWN and " at 0x" not in text else ""


def assign(slot: Slot, pickled: bytes) -> None:
    """Gives a slot the value that it had in another run. An RNG stays the same object, since others may hold it."""
    value = pickle.loads(pickled)
    if type(value) in KINDS and type(value) is type(slot.value):
        kind = KINDS[type(value)]
        kind.set_state(slot.value, kind.get_state(value))
    elif slot.assign:
        slot.assign(value)


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise OverflowError
        return super().write(data)


class _Pickler(pickle.Pickler):
    """Gives equal bytes for equal values. torch's own pickles hold the address of a tensor's memory."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        return torch.as_tensor, (value.numpy(force=True),)


def _pickled(value: Any) -> bytes | None:
    if isinstance(value, numpy.ndarray | torch.Tensor) and value.nbytes > _MOST_BYTES:
        return None
    file = _BoundedFile()
    pickler = _Pickler(file, protocol=4)
    pickler.fast = True  # or the bytes would show which equal items are one object
    try:
        pickler.dump(value)
    except Exception:  # too large, cyclic, or something that pickle refuses in its own way
        return None
    return file.getvalue()
