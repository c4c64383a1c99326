"""Finds a script's batches: what goes into the outermost module calls that a backward pass reaches."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ...hooks.patches import patch
from ...hooks.torch_calls import torch_calls
from ...hooks.torch_internals import around_each_backward, without_modes
from ..indices import IndexTracker, Provenance

_DEEPEST = 4
_KEY = "dataorder"


@dataclass(eq=False)
class Call:
    serial: int
    module: nn.Module
    inputs: dict[str, Any]
    provenance: Provenance | None


class Listeners(NamedTuple):
    on_call: Callable[[], None]  # of any module
    before_backward: Callable[[list[Call]], None]
    after_backward: Callable[[], None]


class _Nesting(threading.local):
    inside = False  # a module call or a backward pass
    wrapped: nn.Module | None = None  # by the DDP call that is under way


class BatchWatch:
    """The autograd graph holds each call, so one whose output is dropped, as in an evaluation, is forgotten."""

    def __init__(self, tracker: IndexTracker, listeners: Listeners) -> None:
        self._tracker, self._listeners = tracker, listeners
        self._pending = weakref.WeakSet[Call]()
        self._nesting, self._pid, self._calls = _Nesting(), os.getpid(), 0
        patch(nn.Module, "__call__").around(self._call)
        around_each_backward(self._backward)
        torch_calls().around(self._derive)

    def _derive(self, call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        result = call(function, args, kwargs)
        if not self._nesting.inside:
            self._tracker.derive(result, args)
        return result

    def _call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        nesting = self._nesting
        if os.getpid() == self._pid:
            self._listeners.on_call()
        if nesting.inside or self._is_a_wrapper(module):
            return call(module, *args, **kwargs)
        with without_modes():
            noted = self._noted(module, args, kwargs)
        nesting.inside = True
        try:
            output = call(module, *args, **kwargs)
        finally:
            nesting.inside = False
        with without_modes():
            self._tracker.derive(output, (*args, *kwargs.values()))
            for node in filter(None, (tensor.grad_fn for tensor in _tensors(output))) if noted else ():
                node.metadata.setdefault(_KEY, []).append(noted)  # type: ignore[attr-defined]
                self._pending.add(noted)  # type: ignore[arg-type]
        return output

    def _is_a_wrapper(self, module: nn.Module) -> bool:
        """A batch has to look the same on one rank as on several. Under DDP, Lightning's step is a module call."""
        wrapped, self._nesting.wrapped = self._nesting.wrapped, None
        if isinstance(module, DistributedDataParallel):
            self._nesting.wrapped = module.module
            return True
        return module is wrapped and hasattr(module, "training_step") and "forward" in vars(module)

    def _noted(self, module: nn.Module, args: Any, kwargs: Any) -> Call | None:
        """Copies the inputs, since the call may change them."""
        if not torch.is_grad_enabled():
            return None
        if not any(tensor.requires_grad for each in (_tensors((args, kwargs)), module.parameters()) for tensor in each):
            return None
        self._calls += 1
        return Call(
            self._calls,
            module,
            data_in(named_inputs(module, args, kwargs)) or {},
            self._tracker.provenance_of((*args, *kwargs.values())),
        )

    def _backward(self, roots: Sequence[Any], run: Callable[[], Any]) -> Any:
        nesting, was_inside = self._nesting, self._nesting.inside
        nesting.inside = True  # so that modules which are called again, to recompute, do not count
        try:
            calls = (
                [] if was_inside or os.getpid() != self._pid else [call for call in self._reached(roots) if call.inputs]
            )
            if calls:
                with without_modes():
                    self._listeners.before_backward(calls)
            gradients = run()
            if calls:
                self._listeners.after_backward()
            return gradients
        finally:
            nesting.inside = was_inside

    def _reached(self, roots: Sequence[Any]) -> list[Call]:
        queue = deque(filter(None, (getattr(root, "grad_fn", None) for root in roots)))
        seen, reached = set(queue), []
        while queue and self._pending:
            node = queue.popleft()
            for call in node.metadata.pop(_KEY, ()):
                if call in self._pending:
                    self._pending.remove(call)
                    reached.append(call)
            fresh = {child for child, _ in node.next_functions if child is not None} - seen
            seen |= fresh
            queue += fresh
        return sorted(reached, key=lambda call: call.serial)


def batch_of(calls: Sequence[Call]) -> dict[str, Any]:
    """Fields have the names of the arguments: `x`, and in a second call `x_2`."""
    batch: dict[str, Any] = {}
    for call in calls:
        for name, value in call.inputs.items():
            names = (name if times == 1 else f"{name}_{times}" for times in range(1, len(batch) + 2))
            batch[next(each for each in names if each not in batch)] = value
    return batch


def named_inputs(module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = _parameter_names(type(getattr(module, "_orig_mod", module)))  # type: ignore[arg-type]
    return {names[at] if at < len(names) else f"input{at}": value for at, value in enumerate(args)} | kwargs


@cache
def _parameter_names(kind: type[nn.Module]) -> list[str]:
    try:
        parameters = list(inspect.signature(kind.forward).parameters.values())[1:]
    except (TypeError, ValueError, AttributeError):  # TorchScript
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def data_in(value: Any, depth: int = 0) -> Any:
    """The same structure with only its tensors that have values and no gradient. None if there are none."""
    if isinstance(value, torch.Tensor):
        is_data = not (value.grad_fn or value.is_meta or isinstance(value, nn.Parameter))
        return value.detach().clone() if is_data else None
    parts = {key: data for key, part in _parts(value, depth) if (data := data_in(part, depth + 1)) is not None}
    return (list(parts.values()) if isinstance(value, tuple | list) else parts) or None


def _tensors(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    else:
        for _, part in _parts(value, depth):
            yield from _tensors(part, depth + 1)


def _parts(value: Any, depth: int) -> list[tuple[Any, Any]]:
    if depth > _DEEPEST or callable(value):
        return []
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    slots = [(name, getattr(value, name, None)) for name in getattr(value, "__slots__", ())]
    return [*getattr(value, "__dict__", {}).items(), *slots]
