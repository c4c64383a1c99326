"""Finds a script's backward passes, with the outermost module calls and the other data that each one reaches.

`ScriptWatch` starts the `BatchWatch` and gets each `Pass` from it. The wrappers here run for every module call and
torch call, so this is hot code.
"""

from __future__ import annotations

import inspect
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import ModuleType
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

_DEEPEST = 4  # levels of objects inside one another
_LEVEL_OF_A_CONTAINER = 0.25  # lists and dicts are cheap to follow, unlike all that an object refers to
_KEY = "dataorder"
_GRADIENT = torch.Tensor.grad.__get__  # type: ignore[union-attr]


class Listeners(NamedTuple):
    """Holds the functions through which `BatchWatch` reports to `ScriptWatch`."""

    on_call: Callable[[], None]  # of any module
    before_backward: Callable[[Pass], None]
    after_backward: Callable[[], None]


class _Nesting(threading.local):
    """Says what the current thread is in the middle of."""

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
    """Wraps module calls, torch calls and backward passes to find the data that a script trains on.

    Each outermost module call is stored in the autograd node of its output, where a backward pass finds it. So a call
    whose output is dropped, as in an evaluation, is forgotten. With `as_locked`, only the modules' inputs count, as in
    a lock.
    """

    def __init__(self, tracker: IndexTracker, partners: Partners, listeners: Listeners, *, as_locked: bool) -> None:
        self._tracker = tracker
        self._listeners = listeners
        self._as_locked = as_locked
        self._pending = weakref.WeakSet[Call]()  # calls that no backward pass has reached yet
        self._nesting = _Nesting()
        self._calls = 0
        self._passes = 0
        self._values = Values(tracker, lambda: self._nesting.inside or self._nesting.is_fetching)
        self._deep_data = _DeepDataSearch(self._values)
        self.partners = PartnerWatch(partners, lambda: self._nesting.in_forward and not self._passes)
        patch(nn.Module, "__call__").around(self._call)
        around_each_backward(self._backward)
        torch_calls().around(self._follow)
        around_each_fetch(self._fetch)
        after_each_batch(self._note_loader_batch)
        before_each_collective(self._note_collective)
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)

    def _follow(self, call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        """Wraps every torch call, and follows it unless it is inside a model, a backward pass or an update."""
        nesting = self._nesting
        if nesting.is_updating or nesting.inside:
            return call(function, args, kwargs)
        if args and type(args[0]) is nn.Parameter and function == _GRADIENT:  # most calls of a step
            return self._values.as_computed(call(function, args, kwargs))
        if nesting.is_fetching:
            result = call(function, args, kwargs)
        else:
            result = self._values.follow(call, function, args, kwargs)
        self._tracker.derive(result, args)
        return result

    def _fetch(self, fetcher: object, indices: object, fetch: Callable[[], Any]) -> Any:
        """Wraps a fetch from a dataset. Whatever the dataset does, its result counts as data."""
        was_fetching, self._nesting.is_fetching = self._nesting.is_fetching, True
        try:
            return fetch()
        finally:
            self._nesting.is_fetching = was_fetching

    def _note_loader_batch(self, loader_pass: object, indices: object, batch: Any) -> None:
        with without_modes():
            for tensor in _tensors(batch):
                self._values.note(tensor)

    def _note_collective(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Marks the float tensors of a collective as of unknown origin, since other ranks' models may compute them."""
        with without_modes():
            if self._nesting.inside or name == "send":
                return
            for tensor in _tensors(args[1:3]):
                if tensor.is_floating_point() and not self._tracker.provenance_of(tensor):
                    self._values.note_a_draw(tensor)

    def _before_step(self, optimizer: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._nesting.is_stepping = True
        self._nesting.is_updating = not any(map(callable, (*args[1:], *kwargs.values())))

    def _after_step(self, *about: object) -> None:
        self._nesting.is_stepping = self._nesting.is_updating = False

    def _call(self, call: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Wraps `nn.Module.__call__`. It records the outermost call of a model, and attaches that to the outputs."""
        nesting = self._nesting
        if this_rank.is_own_process:
            self._listeners.on_call()
        if not self._passes:
            self.partners.see_a_call(module)
        if nesting.inside or self._is_a_wrapper(module):
            return call(module, *args, **kwargs)
        nesting.is_updating = False
        with without_modes():
            given = [
                (name, tensor)
                for name, value in named_inputs(module, args, kwargs).items()
                for tensor in _tensors(value)
            ]
            is_a_model = next(module.parameters(), None) is not None or any(
                argument.requires_grad for _, argument in given
            )
            recorded = self._record_call(module, args, kwargs, given) if is_a_model else None
            origin = self._values.enter_a_model(given) if is_a_model and not nesting.is_fetching else None
        nesting.has_entered = nesting.in_forward = is_a_model or self._as_locked  # other modules count as functions
        try:
            output = call(module, *args, **kwargs)
        finally:
            nesting.has_entered = nesting.in_forward = False
        with without_modes():
            self._tracker.derive(output, (*args, *kwargs.values()))
            if origin:
                for tensor in _tensors(output):
                    if not any(tensor is argument for _, argument in given):
                        self._values.note(tensor, origin)
                    if recorded and (node := grad_fn_of(tensor)):
                        node.metadata.setdefault(_KEY, []).append(recorded)
                        self._pending.add(recorded)
        return output

    def _is_a_wrapper(self, module: nn.Module) -> bool:
        """True for DDP, and for the LightningModule inside it, whose training step DDP runs as a module call.

        These calls are skipped, because a batch has to look the same on one rank as on several.
        """
        wrapped, self._nesting.wrapped = self._nesting.wrapped, None
        if isinstance(module, DistributedDataParallel):
            self._nesting.wrapped = module.module
            return True
        return module is wrapped and hasattr(module, "training_step") and "forward" in vars(module)

    def _record_call(
        self, module: nn.Module, args: Any, kwargs: Any, given: Sequence[tuple[str, torch.Tensor]]
    ) -> Call | None:
        """Returns the call with copies of its inputs, which the module may change. It is None without gradients.

        `given` has the tensors that were found in the arguments, each with its argument's name.
        """
        if not torch.is_grad_enabled():
            return None
        groups = (_tensors((args, kwargs)), module.parameters())
        if not any(tensor.requires_grad for group in groups for tensor in group):
            return None
        tensors: list[Input] = []

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            if self.partners.is_from_a_stage(tensor):
                self._values.note(tensor, Origin(is_computed=True))
            tensors.append(Input(tensor, copy_of(tensor), self._values.origin_of(tensor)))
            return tensors[-1].value

        self._calls += 1
        inputs = {}
        too_deep = []
        depth = 1 if self._as_locked else _LEVEL_OF_A_CONTAINER  # the arguments together count as a dict
        for name, value in named_inputs(module, args, kwargs).items():
            unopened: list[Any] = []
            data = data_in(value, copied, depth, as_locked=self._as_locked, unopened=unopened)
            if data is not None:
                inputs[name] = data
            if unopened and self._deep_data.finds_any(module, name, unopened, given):
                too_deep.append(name)
        provenance = self._tracker.provenance_of((*args, *kwargs.values()))
        return Call(self._calls, module, inputs, tensors, provenance, too_deep)

    def _backward(self, roots: Sequence[Any], inputs: Sequence[Any] | None, run: Callable[[], Any]) -> Any:
        """Wraps a backward pass, and tells the listeners if it is an outermost one that trains parameters on data."""
        nesting = self._nesting
        was_inside = nesting.inside
        had_entered = nesting.has_entered
        with without_modes():
            trains = inputs is None or any(map(self._is_a_parameter, inputs))
        if not trains:
            return run()
        nesting.has_entered = True  # so that modules which are called again, to recompute, do not count
        try:
            with without_modes(), without_transforms():
                backward_pass = None
                if not was_inside and this_rank.is_own_process:
                    backward_pass = self._build_pass(roots)
                if backward_pass:
                    self._passes += 1
                    self._listeners.before_backward(backward_pass)
                    self._values.end_the_step()
            gradients = run()
            if backward_pass:
                with without_transforms():
                    self._listeners.after_backward()
            return gradients
        finally:
            nesting.has_entered, nesting.is_updating = had_entered, nesting.is_stepping

    def _is_a_parameter(self, tensor: Any) -> bool:
        """True for a parameter, or for a computed leaf tensor that a `torch.func` transform has wrapped."""
        if self._as_locked or not isinstance(tensor, torch.Tensor) or (plain := unwrapped(tensor)) is tensor:
            return isinstance(tensor, nn.Parameter)
        return not grad_fn_of(plain) and self._values.origin_of(plain).is_computed

    def _build_pass(self, roots: Sequence[Any]) -> Pass | None:
        """Collects the data that the losses in `roots` depend on, and uses it up. Returns None if there is none."""
        calls = self._calls_reached_from(roots)
        inputs = [module_input for call in calls for module_input in call.tensors]
        origins = [self._values.origin_of(root) for root in roots if isinstance(root, torch.Tensor)]
        origins += [module_input.origin for module_input in inputs]
        reached = {operand: None for origin in origins for operand in origin.operands}  # an ordered set
        # Skip an operand that is an input already, or that an earlier pass took, which left its tensor None.
        skipped = {id(module_input.tensor) for module_input in inputs} | {id(None)}
        operands = {}
        if not self._as_locked:
            operands = {operand: operand.value for operand in reached if id(operand.tensor) not in skipped}
        for operand in reached:
            operand.tensor = operand.value = None
        calls = [call for call in calls if call.inputs or not self._as_locked]
        values = [value for value in operands.values() if value is not None]
        lacks_operands = any(origin.lacks_operands for origin in origins)
        return Pass(calls, list(operands), values, site(), lacks_operands) if inputs or operands else None

    def _calls_reached_from(self, roots: Sequence[Any]) -> list[Call]:
        """Walks the autograd graph, and takes out the pending calls that it finds. Returns them in call order."""
        queue = deque(filter(None, map(grad_fn_of, roots)))
        seen = set(queue)
        reached = []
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


class _DeepDataSearch:
    """Tells whether the depth limit really left data out, so that a deep config or logger causes no warning.

    The search has no depth limit, and may be slow. So it is made only the 1st, 2nd, 4th, 8th, ... time that an argument
    is too deep.
    """

    def __init__(self, values: Values) -> None:
        self._values = values
        self._times = Counter[tuple[type, str]]()  # by the module's class and the argument's name
        self._found: set[tuple[type, str]] = set()

    def finds_any(
        self, module: nn.Module, name: str, unopened: Sequence[Any], given: Sequence[tuple[str, torch.Tensor]]
    ) -> bool:
        """True if the `unopened` parts of the argument `name` hold data other than the tensors in `given`."""
        argument = type(module), name
        self._times[argument] += 1
        if argument not in self._found and self._times[argument].bit_count() == 1:
            compared = {id(tensor) for _, tensor in given}
            for tensor in _tensors_at_any_depth(unopened):
                if id(tensor) not in compared and _is_data(tensor) and not self._values.is_known_as_computed(tensor):
                    self._found.add(argument)
                    break
        return argument in self._found


def named_inputs(module: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns a call's arguments by the names of the parameters of `forward`, or else as `input0`, `input1`, ..."""
    names = _parameter_names(type(getattr(module, "_orig_mod", module)))  # type: ignore[arg-type]
    return {names[index] if index < len(names) else f"input{index}": value for index, value in enumerate(args)} | kwargs


@cache
def _parameter_names(kind: type[nn.Module]) -> list[str]:
    try:
        parameters = list(inspect.signature(kind.forward).parameters.values())[1:]
    except (TypeError, ValueError, AttributeError):  # TorchScript
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]


def data_in(
    value: Any,
    copied: Callable[[torch.Tensor], torch.Tensor] = copy_of,
    depth: float = 0,
    *,
    as_locked: bool = False,
    unopened: list[Any] | None = None,
) -> Any:
    """Copies the data tensors in `value` into nested lists and dicts, or returns None if it has none.

    A lock counts every container as a whole level. Whatever lies too deep to be looked into is added to `unopened`.
    """
    if isinstance(value, torch.Tensor):
        return copied(value) if _is_data(value) else None
    if depth > _DEEPEST and unopened is not None:
        unopened.append(value)
    parts = {}
    for key, part in _parts(value, depth):
        data = data_in(
            part, copied, depth + (1 if as_locked else _level_of(value)), as_locked=as_locked, unopened=unopened
        )
        if data is not None:
            parts[key] = data
    if not parts:
        return None
    return list(parts.values()) if isinstance(value, tuple | list) else parts


def _is_data(tensor: torch.Tensor) -> bool:
    return not (grad_fn_of(tensor) or tensor.is_meta or isinstance(tensor, nn.Parameter))


def _tensors_at_any_depth(roots: Sequence[Any]) -> Iterator[torch.Tensor]:
    """Yields each tensor below `roots` once. A mapping that is no dict is not asked for items, since it may be lazy."""
    waiting = list(roots)
    seen: dict[int, Any] = {}  # it keeps the objects alive, so that no id is used twice
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        with suppress(Exception):  # a proxy may raise on any question, and the job never asked us to look here
            if isinstance(value, torch.Tensor):
                yield value
            elif isinstance(value, dict):
                waiting += dict.values(value)
            elif isinstance(value, tuple | list):
                waiting += value
            elif not (callable(value) or isinstance(value, ModuleType)):
                waiting += [part for _, part in _attributes(value)]


def _tensors(value: Any, depth: float = 0) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    else:
        for _, part in _parts(value, depth):
            yield from _tensors(part, depth + _level_of(value))


def _level_of(value: Any) -> float:
    return _LEVEL_OF_A_CONTAINER if type(value) in (dict, list, tuple) else 1


def _parts(value: Any, depth: float) -> list[tuple[Any, Any]]:
    """Returns the items of a container, or the attributes of an object, each with its key."""
    if depth > _DEEPEST or callable(value):
        return []
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    return _attributes(value)


def _attributes(value: Any) -> list[tuple[str, Any]]:
    slots = [(name, getattr(value, name, None)) for name in getattr(value, "__slots__", ())]
    return [*getattr(value, "__dict__", {}).items(), *slots]
