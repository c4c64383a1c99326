"""Attaches values to tensors and arrays without keeping them alive. `IndexTracker` and `Values` use this."""

import weakref
from functools import partial
from typing import Any, Generic, TypeVar

import torch

from ...patching.patches import patch

Value = TypeVar("Value")


class WeakIdMap(Generic[Value]):
    """Maps an object's `id` to a value until the object dies. Hot code reads `by_id` directly, to save a call."""

    def __init__(self) -> None:
        self.by_id: dict[int, Value] = {}
        self._references: dict[int, object] = {}
        # torch refuses to swap tensors that have weak references, and `to_empty` or `load_state_dict` may swap.
        patch(torch.utils, "swap_tensors").before(self._let_go)

    def note(self, thing: Any, value: Value) -> None:
        key = id(thing)
        self.by_id[key] = value
        if key not in self._references:
            self._references[key] = weakref.ref(thing, partial(self._forget, key))

    def _let_go(self, t1: object, t2: object) -> None:
        self._forget(id(t1))
        self._forget(id(t2))

    def _forget(self, key: int, reference: object = None) -> None:
        self.by_id.pop(key, None)
        self._references.pop(key, None)
