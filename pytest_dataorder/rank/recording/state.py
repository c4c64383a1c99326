"""Records the training state at the start of each batch, through torch's global hooks, so it works in any loop.

The `Recorder` starts a `StateWatch` if the plan asks for one. The records go into `Facts.state`.
"""

from __future__ import annotations

import numbers
import sys
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ...patching.draws import digests_of_global_rngs
from ...patching.patches import patch
from ...patching.torch_internals import (
    active_autocast_dtype,
    around_each_backward,
    is_inside_backward,
    saved_buffers,
    without_modes,
    without_transforms,
)
from ...records.history import Facts, ModelFacts
from ...records.plan import Plan
from ...records.state import Forward, PackedSettings, Parameter, Sketch, Snapshot, Step
from ..identity import this_rank
from .optimizers import Optimizers, after_each_new_optimizer, display_name
from .parts import Parts
from .sketches import local, measured, sketch, sketches

# Tensors are recorded for so many batches at the start of a run and after each checkpoint, and for the batch after any
# other save. For other batches, only the optimizers' settings are recorded.
_FIRST_BATCHES = 500
_BATCHES_AFTER_A_CHECKPOINT = 50
_BATCHES_OF_A_BRIEF_RESTART = 16  # the default checks compare little more than what it has loaded
_STRATEGIES = {
    "DeepSpeedEngine": "DeepSpeed",
    "FSDPModule": "FSDP2",
    "FullyShardedDataParallel": "FSDP",
    "DistributedDataParallel": "DDP",
}


class StateWatch:
    """Records a `Snapshot` for each batch, a `Forward` for each call of a model, and each optimizer's `Step`."""

    def __init__(
        self, plan: Plan, facts: Facts, optimizers: Optimizers, position: Callable[[], int], cuts: Sequence[int]
    ) -> None:
        """`cuts` are the sorted positions from which a restart may resume. The list grows as the job saves."""
        self.finds_batches = True  # False for a script, whose `ScriptWatch` calls `begin_batch` and `after_backward`
        self.has_just_saved: Callable[[], bool] = lambda: False
        self._plan = plan
        self._facts = facts
        self._state = facts.state
        self._optimizers = optimizers
        self._position = position
        self._cuts = cuts
        self._models = weakref.WeakKeyDictionary[nn.Module, bool]()  # whether it is outermost
        self._in_models: set[int] = set()  # the ids of the parameters of the models that were called
        self._parts = Parts(plan, facts)
        self._begun_at: int | None = None
        self._in_this_batch: dict[int, tuple[Any, Parameter]] = {}  # by id: each parameter, with its record
        self._stepping: list[Step] = []  # steps that have begun and not ended
        self._last_settings: dict[str, PackedSettings] = {}  # by the optimizer's name
        self._installed = False
        # A job that trains nothing pays nothing.
        after_each_new_optimizer(self._install)
        patch(nn.Module, "register_parameter").before(self._install)
        patch(nn.Module, "__setstate__").before(self._install)

    def _install(self, *args: object, **kwargs: object) -> None:
        if not self._installed:
            self._installed = True
            nn.modules.module.register_module_forward_pre_hook(_outside_compiled_code(self._before_forward))
            register_optimizer_step_pre_hook(_outside_compiled_code(self._before_step))
            register_optimizer_step_post_hook(_outside_compiled_code(self._after_step))
            around_each_backward(self._backward)

    @property
    def _is_near_a_checkpoint(self) -> bool:
        position = self._position()
        latest = bisect_right(self._cuts, position) - 1
        return latest >= 0 and position - self._cuts[latest] < _BATCHES_AFTER_A_CHECKPOINT

    @property
    def _records_tensors(self) -> bool:
        if self._plan.origin and self._plan.stop_after:
            return self._position() < _BATCHES_OF_A_BRIEF_RESTART
        return self._position() < _FIRST_BATCHES or self._is_near_a_checkpoint or self.has_just_saved()

    @property
    def _may_be_a_start(self) -> bool:
        """Whether this run begins at this batch, or a restart may. Only then are optimizers and buffers compared."""
        if self._begun_at is None or self._plan.origin:
            return self._begun_at is None
        position = self._position()
        upcoming = self._cuts[bisect_left(self._cuts, position) :][:1]
        is_before_a_checkpoint = any(cut - position < _BATCHES_AFTER_A_CHECKPOINT for cut in upcoming)
        may_get_a_signal = self._plan.may_get_a_signal
        return is_before_a_checkpoint or self._is_near_a_checkpoint or self.has_just_saved() or may_get_a_signal

    def _before_forward(self, module: nn.Module, inputs: tuple[object, ...]) -> None:
        # Reentrant activation checkpointing turns gradients off for the first of its two calls.
        trains = torch.is_grad_enabled() or any(torch.is_tensor(value) and value.requires_grad for value in inputs)
        if not (trains and isinstance(module, Hashable)):
            return
        if module not in self._models:
            self._models.update({part: part is module for part in module.modules() if isinstance(part, Hashable)})
        if not self._models[module] or not this_rank.is_own_process or is_inside_backward():
            return
        if self._facts.model is None:
            self._facts.model = _describe(module)
        if not self._records_tensors or next(chain(module.parameters(), module.buffers()), None) is None:
            return
        tensors = {}
        if module.training:
            self._in_models.update(map(id, module.parameters()))
        if module.training and self._may_be_a_start:
            frozen = [(name, value) for name, value in module.named_parameters() if not value.requires_grad]
            tensors = sketches((display_name(name, module), value) for name, value in (*saved_buffers(module), *frozen))
        in_eval_mode = tuple(display_name(name, module) for name, part in module.named_modules() if not part.training)
        call = Forward(self._position(), type(module).__name__, tensors, digests_of_global_rngs(), in_eval_mode)
        self._state.forwards.append(call)

    def _backward(self, roots: object, inputs: object, run: Callable[[], Any]) -> Any:
        """In a loop that records its own batches, the first backward pass at each position begins a batch."""
        if not self.finds_batches or not this_rank.is_own_process or is_inside_backward():
            return run()
        if self._position() != self._begun_at:
            self.begin_batch()
        gradients = run()
        self.after_backward()
        return gradients

    def begin_batch(self) -> None:
        self._in_this_batch = {}
        if self._records_tensors:
            with without_modes(), without_transforms():
                self._state.snapshots[self._position()] = self._snapshot()
        self._begun_at = self._position()

    def after_backward(self) -> None:
        """Records the gradients of a job that updates its weights without torch.optim."""
        with without_modes(), without_transforms():
            for value, parameter in self._in_this_batch.values():
                if parameter.optimizer is None:
                    parameter.gradient = measured(value.grad)

    def _snapshot(self) -> Snapshot:
        optimizers = {self._optimizers.name_of(optimizer): optimizer for optimizer in self._optimizers.alive}
        owners: dict[int, list[str]] = {}
        for name, optimizer in optimizers.items():
            for value in self._optimizers.parameters_of(optimizer):
                owners.setdefault(id(value), []).append(name)
        gathers = self._plan.gathers_shards and (self._begun_at is None or self._is_near_a_checkpoint)
        whole: list[tuple[str, str, Sketch]] = []
        for name, value in self._optimizers.named(self._trained()):
            weights = measured(value)
            if weights is None:
                continue
            names = owners.get(id(value), [])
            buffers = {key: buffer for owner in names for key, buffer in _state_of(optimizers[owner], value).items()}
            parameter = Parameter(name, weights, names[0] if names else None)
            if self._may_be_a_start:
                parameter.buffers = sketches(buffers.items())
                parameter.has_accumulated = _has_a_gradient(value)
            if gathers:
                whole += _gathered(name, {"": value, **buffers})
            self._in_this_batch[id(value)] = value, parameter
            self._optimizers.shapes.add(tuple(value.shape))

        def is_watched(value: torch.Tensor) -> bool:
            return id(value) in self._in_this_batch or (id(value) in self._in_models and not value.requires_grad)

        return Snapshot(
            self._position(),
            [parameter for _, parameter in self._in_this_batch.values()],
            self._parts.look(is_watched, self._position()),
            digests_of_global_rngs(),
            {name: self._parts.never_loaded(optimizer) for name, optimizer in optimizers.items()},
            whole,
        )

    def _trained(self) -> list[torch.Tensor]:
        """Returns the optimizers' parameters. Without any, it returns those of the models that have been called."""
        if parameters := self._optimizers.parameters():
            return parameters
        models = [model for model, is_outermost in self._models.items() if is_outermost]
        by_id = {id(value): value for model in models for value in model.parameters() if value.requires_grad}
        return list(by_id.values())

    def _before_step(self, optimizer: Optimizer, *arguments: object) -> None:
        settings = {}
        for index, group in enumerate(optimizer.param_groups):
            for name, setting in group.items():
                if name != "params" and (values := _as_floats(setting)):
                    settings[index, name] = values
        name = sys.intern(self._optimizers.name_of(optimizer))
        self._last_settings[name] = PackedSettings(settings, like=self._last_settings.get(name))
        self._stepping.append(Step(0, name, self._last_settings[name]))

    def _after_step(self, optimizer: Optimizer, *arguments: object) -> None:
        """Completes the step's record.

        If a closure computes the gradients, as Lightning's does, they and the batch exist only now.
        """
        if not self._stepping:
            return
        step = self._stepping.pop()
        rates = {rate for (_, name), rate in step.settings.items() if name == "lr"}
        # torch.distributed.checkpoint creates the optimizer's buffers by a step with zero gradients and a zero rate.
        if rates == {(0,)} and not any(map(_has_a_gradient, self._optimizers.parameters_of(optimizer))):
            return
        self._state.steps.append(step._replace(position=self._position()))
        for value in self._optimizers.parameters_of(optimizer):
            if id(value) in self._in_this_batch:
                self._in_this_batch[id(value)][1].gradient = measured(value.grad)


def _state_of(optimizer: Optimizer, parameter: torch.Tensor) -> dict[Any, Any]:
    state = optimizer.state.get(parameter)
    return state if isinstance(state, dict) else {}


def _has_a_gradient(parameter: torch.Tensor) -> bool:
    return parameter.grad is not None and bool(local(parameter.grad).any())


def _gathered(name: str, tensors: dict[Any, Any]) -> Iterator[tuple[str, str, Sketch]]:
    """Sketches whole tensors. For a DTensor that takes a collective, so all ranks have to call this together."""
    for key in sorted(tensors, key=str):
        tensor = tensors[key]
        if hasattr(tensor, "full_tensor"):
            tensor = tensor.detach().full_tensor()
        if whole := sketch(tensor):
            yield name, str(key), whole


def _describe(model: nn.Module) -> ModelFacts | None:
    """Returns the parallel strategy, precision and device of an outermost module that is being called.

    Returns None if it has no floating-point parameters, as with a loss or a transform.
    """
    parameter = next((tensor for tensor in model.parameters() if tensor.is_floating_point()), None)
    if parameter is None:
        return None
    classes = {kind.__name__ for module in model.modules() for kind in type(module).__mro__}
    strategy = next((name for kind, name in _STRATEGIES.items() if kind in classes), "unwrapped")
    precision = str(active_autocast_dtype() or parameter.dtype).removeprefix("torch.")
    return ModelFacts(strategy, precision, parameter.is_cuda)


def _as_floats(setting: Any) -> tuple[float, ...]:
    """Returns an optimizer setting such as `lr` or `betas` as floats, or an empty tuple if it is not numeric."""
    parts = setting if isinstance(setting, tuple | list) else [setting]
    is_number = [
        (isinstance(part, numbers.Real) and not isinstance(part, bool)) or (torch.is_tensor(part) and not part.ndim)
        for part in parts
    ]
    return tuple(map(float, parts)) if all(is_number) else ()


def _outside_compiled_code(hook: Callable[..., None]) -> Callable[..., None]:
    """Wraps a hook so that it is skipped while torch compiles or traces, and is hidden from torch's modes."""

    def guarded(*arguments: Any) -> None:
        if not torch.compiler.is_compiling() and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            with without_modes(), without_transforms():
                hook(*arguments)

    return guarded
