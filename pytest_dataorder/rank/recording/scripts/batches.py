"""Finds a script's backward passes, with the outermost module calls and the other data that each one reaches."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ....patching.patches import patch
from ....patching.torch_calls import torch_calls
from ....patching.torch_internals import (
    after_each_batch,
    around_each_backward,
    around_each_fetch,
    before_each_collective,
    grad_fn_of,
    is_inside_backward,
    unwrapped,
    without_modes,
    without_transforms,
)
from ....records.training import Partners
from ...identity import this_rank
from ..indices import IndexTracker
from ..sites import site
from .partners import PartnerWatch
from .passes import Call, Input, Pass
from .values import Origin, Values, copy_of

_DEEPEST = 4
_KEY = "dataorder"
_GRADIENT = torch.Tensor.grad.__get__  # type: ignore[union-attr]


class Listeners(NamedTuple):
    on_call: Callable[[], None]  # of any module
    before_backward: Callable[[Pass], None]
    after_backward: Callable[[], None]


class _Nesting(threading.local):
    has_entered = False  # a module call or a backward pass
    in_forward = False
    is_fetching = False
    is_stepping = False
    is_updating = False  # an optimizer steps, and is past any closure
    wrapped: nn.Module | None = None  # by the DDP call that is under way

    @property
    def inside(self) -> bool:
        return self.has_entered or is_inside_backward()


class BatchWatch:
    """The autograd graph holds each call, so one whose output is dropped, as in an evaluation, is forgotten."""

    def __init__(self, tracker: IndexTracker, partners: Partners, listeners: Listeners, *, as_locked: bool) -> None:
        self._tracker, self._listeners, self._as_locked = tracker, listeners, as_locked
        self._pending = weakref.WeakSet[Call]()
        self._nesting, self._calls, self._passes = _Nesting(), 0, 0
        self._values = Values(tracker, lambda: self._nesting.inside or self._nesting.is_fetching)
        self.partners = PartnerWatch(partners, lambda: self._nesting.in_forward and not self._passes)
        patch(nn.Module, "__call__").around(self._call)
        around_each_backward(self._backward)
        torch_calls().around(self._follow)
        around_each_fetch(self._fetch)
        after_each_batch(self._hand_over)
        before_each_collective(self._communicate)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def _follow(self, call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        nesting = self._nesting
        if nesting.is_updating or nesting.inside:
            return call(function, args, kwargs)
        if args and type(args[0]) is nn.Parameter and function == _GRADIENT:  # most calls of a step
            return self._values.as_computed(call(function, args, kwargs))
        result = (
            call(function, args, kwargs) if nesting.is_fetching else self._values.follow(call, function, args, kwargs)
        )
        self._tracker.derive(result, args)
        return result

    def _fetch(self, fetcher: object, indices: object, fetch: Callable[[], Any]) -> Any:
        """Whatever a dataset does, the result is data."""
        was_fetching, self._nesting.is_fetching = self._nesting.is_fetching, True
        try:
            return fetch()
        finally:
            self._nesting.is_fetching = was_fetching

    def _hand_over(self, loader_pass: object, indices: object, batch: Any) -> None:
        with without_modes():
            for tensor in _tensors(batch):
                self._values.note(tensor)

    def _communicate(self, name: str, *args: Any, **kwargs: Any) -> None:
        """What other ranks send may be what their models computed."""
        with without_modes():
            for tensor in () if self._nesting.inside else _tensors([each for each in args[1:3] if name != "send"]):
                if tensor.is_floating_point() and not self._tracker.provenance_of(tensor):
                    self._values.note_a_draw(tensor)

    def _before_step(self, optimizer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._nesting.is_stepping = True
        self._nesting.is_updating = not any(map(callable, (*args[1:], *kwargs.values())))

    def _after_step(self, *about: object) -> None:
        self._nesting.is_stepping = self._nesting.is_updating = False

    def _call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        nesting = self._nesting
        if this_rank.is_own_process:
            self._listeners.on_call()
        if not self._passes:
            self.partners.see_a_call(module)
        if nesting.inside or self._is_a_wrapper(module):
            return call(module, *args, **kwargs)
        nesting.is_updating = False
        with without_modes():
            given = [(name, each) for name, it in named_inputs(module, args, kwargs).items() for each in _tensors(it)]
            is_a_model = next(module.parameters(), None) is not None or any(each.requires_grad for _, each in given)
            noted = self._noted(module, args, kwargs) if is_a_model else None
            origin = self._values.enter_a_model(given) if is_a_model and not nesting.is_fetching else None
        nesting.has_entered = nesting.in_forward = is_a_model or self._as_locked  # any other is like a function
        try:
            output = call(module, *args, **kwargs)
        finally:
            nesting.has_entered = nesting.in_forward = False
        with without_modes():
            self._tracker.derive(output, (*args, *kwargs.values()))
            for tensor in _tensors(output) if origin else ():
                if origin and not any(tensor is each for _, each in given):
                    self._values.note(tensor, origin)
                if noted and (node := grad_fn_of(tensor)):
                    node.metadata.setdefault(_KEY, []).append(noted)
                    self._pending.add(noted)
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
        tensors: list[Input] = []

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            if self.partners.is_from_a_stage(tensor):
                self._values.note(tensor, Origin(is_computed=True))
            tensors.append(Input(tensor, copy_of(tensor), self._values.origin_of(tensor)))
            return tensors[-1].value

        self._calls += 1
        inputs = data_in(named_inputs(module, args, kwargs), copied) or {}
        return Call(self._calls, module, inputs, tensors, self._tracker.provenance_of((*args, *kwargs.values())))

    def _backward(self, roots: Sequence[Any], inputs: Sequence[Any] | None, run: Callable[[], Any]) -> Any:
        nesting, was_inside, had_entered = self._nesting, self._nesting.inside, self._nesting.has_entered
        with without_modes():
            trains = inputs is None or any(map(self._is_a_parameter, inputs))
        if not trains:
            return run()
        nesting.has_entered = True  # so that modules which are called again, to recompute, do not count
        try:
            with without_modes(), without_transforms():
                if found := None if was_inside or not this_rank.is_own_process else self._pass_of(roots):
                    self._passes += 1
                    self._listeners.before_backward(found)
                    self._values.end_the_step()
            gradients = run()
            if found:
                with without_transforms():
                    self._listeners.after_backward()
            return gradients
        finally:
            nesting.has_entered, nesting.is_updating = had_entered, nesting.is_stepping

    def _is_a_parameter(self, tensor: Any) -> bool:
        if self._as_locked or not isinstance(tensor, torch.Tensor) or (plain := unwrapped(tensor)) is tensor:
            return isinstance(tensor, nn.Parameter)
        return not grad_fn_of(plain) and self._values.origin_of(plain).is_computed

    def _pass_of(self, roots: Sequence[Any]) -> Pass | None:
        calls = self._reached(roots)
        inputs = [each for call in calls for each in call.tensors]
        origins = [self._values.origin_of(root) for root in roots if isinstance(root, torch.Tensor)]
        reached = {each: None for origin in (*origins, *(it.origin for it in inputs)) for each in origin.operands}
        given = {id(each.tensor) for each in inputs} | {id(None)}
        operands = {} if self._as_locked else {it: it.value for it in reached if id(it.tensor) not in given}
        for each in reached:
            each.tensor = each.value = None
        calls = [call for call in calls if call.inputs or not self._as_locked]
        values = [value for value in operands.values() if value is not None]
        return Pass(calls, list(operands), values, site()) if inputs or operands else None

    def _reached(self, roots: Sequence[Any]) -> list[Call]:
        queue = deque(filter(None, map(grad_fn_of, roots)))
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


def data_in(value: Any, copied: Callable[[torch.Tensor], torch.Tensor] = copy_of, depth: int = 0) -> Any:
    """The same structure with only its tensors that have values and no gradient. None if there are none."""
    if isinstance(value, torch.Tensor):
        return None if grad_fn_of(value) or value.is_meta or isinstance(value, nn.Parameter) else copied(value)
    parts = {key: data for key, part in _parts(value, depth) if (data := data_in(part, copied, depth + 1)) is not None}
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
