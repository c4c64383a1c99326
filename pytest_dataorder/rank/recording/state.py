"""Sketches the training state at each optimizer step, through torch's global hooks, so it works in any loop.

The `Recorder` starts a `StateWatch` if the plan asks for one. The sketches go into `Facts.state`.
"""

from __future__ import annotations

import numbers
import weakref
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ...patching.torch_internals import active_autocast_dtype, saved_buffers, without_modes
from ...records.history import Facts, ModelFacts
from ...records.plan import Plan
from ...records.state import Forward, Parameter, Part, Step
from .optimizers import Optimizers, after_each_new_optimizer
from .parts import Parts
from .sketches import local, sketch, sketches

# Tensors are sketched for so many batches at the start of a run and after each checkpoint. For other batches, only
# the optimizer's settings are recorded.
_FIRST_BATCHES = 500
_BATCHES_AFTER_A_CHECKPOINT = 50
_STRATEGIES = {"FSDPModule": "FSDP2", "FullyShardedDataParallel": "FSDP", "DistributedDataParallel": "DDP"}
_WRAPPERS = ("module", "_orig_mod", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


class StateWatch:
    """Records a `Step` for each optimizer step, and a model's buffers and frozen parameters as it is called."""

    def __init__(
        self, plan: Plan, facts: Facts, optimizers: Optimizers, position: Callable[[], int], cuts: Sequence[int]
    ) -> None:
        """`cuts` are the sorted positions from which a restart may resume. The list grows as the job saves."""
        self._facts = facts
        self._state = facts.state
        self._optimizers = optimizers
        self._position = position
        self._cuts = cuts
        self._models = weakref.WeakKeyDictionary[nn.Module, bool]()  # whether it is outermost
        self._names: dict[int, str] = {}
        self._stepping: list[Step] = []  # steps that have begun and not ended
        self._installed = False
        self._parts = Parts(plan, facts)
        self._stepped_at: int | None = None
        after_each_new_optimizer(self._install)  # a job without an optimizer pays nothing

    def _install(self, *args: object, **kwargs: object) -> None:
        if not self._installed:
            self._installed = True
            nn.modules.module.register_module_forward_pre_hook(_outside_compiled_code(self._before_forward))
            register_optimizer_step_pre_hook(_outside_compiled_code(self._before_step))
            register_optimizer_step_post_hook(_outside_compiled_code(self._after_step))

    @property
    def _sketches_tensors(self) -> bool:
        position = self._position()
        latest = bisect_right(self._cuts, position) - 1
        return position < _FIRST_BATCHES or (
            latest >= 0 and position - self._cuts[latest] < _BATCHES_AFTER_A_CHECKPOINT
        )

    def _before_forward(self, module: nn.Module, *inputs: object) -> None:
        if not (module.training and torch.is_grad_enabled() and isinstance(module, Hashable)):
            return
        if module not in self._models:
            self._models.update({part: part is module for part in module.modules() if isinstance(part, Hashable)})
            self._names |= {id(value): _display_name(name, module) for name, value in module.named_parameters()}
        if self._facts.model is None:
            self._facts.model = _describe(module)
        if self._models[module] and self._sketches_tensors:
            frozen = [(name, value) for name, value in module.named_parameters() if not value.requires_grad]
            tensors = sketches(
                (_display_name(name, module), value) for name, value in (*saved_buffers(module), *frozen)
            )
            if tensors:
                self._state.forwards.append(Forward(self._position(), type(module).__name__, tensors))

    def _before_step(self, optimizer: Optimizer, *arguments: object) -> None:
        schedule = {}
        for index, group in enumerate(optimizer.param_groups):
            for name, setting in group.items():
                if name != "params" and (values := _as_floats(setting)):
                    schedule[index, name] = values
        parameters = []
        if self._sketches_tensors:
            parameters = [
                Parameter("", sketch(value), sketches(optimizer.state.get(value, {}).items()))
                for value in _parameters(optimizer)
            ]
        # `_after_step` fills in the position and the parameters' names.
        step = Step(0, self._optimizers.name_of(optimizer), schedule, parameters, parts=self._sketch_parts())
        self._stepping.append(step._replace(never_loaded=self._parts.never_loaded(optimizer)))

    def _sketch_parts(self) -> dict[str, Part]:
        """Sketches schedulers, averaged weights and the like. Further steps on the same batch get an empty dict."""
        position = self._position()
        if not self._sketches_tensors or (position == self._stepped_at and self._state.steps):
            return {}
        trained = set(map(id, self._optimizers.parameters()))

        def is_watched(value: torch.Tensor) -> bool:
            return id(value) in trained or (id(value) in self._names and not value.requires_grad)

        self._stepped_at = position
        self._optimizers.shapes |= {tuple(parameter.shape) for parameter in self._optimizers.parameters()}
        return self._parts.look(is_watched)

    def _after_step(self, optimizer: Optimizer, *arguments: object) -> None:
        """Completes the step's record.

        If a closure computes the gradients, as Lightning's does, they and the batch exist only now.
        """
        if not self._stepping:
            return
        step = self._stepping.pop()
        parameters = []
        squares = 0.0
        for index, (before, value) in enumerate(zip(step.parameters, _parameters(optimizer), strict=False)):
            name = self._names.get(id(value), f"parameter {index}")
            parameters.append(before._replace(name=name, gradient=sketch(value.grad)))
            if parameters[-1].gradient:
                squares += torch.linalg.vector_norm(local(value.grad)).item() ** 2
        rates = [rate for (_, name), rate in step.schedule.items() if name == "lr"]
        # torch.distributed.checkpoint creates the optimizer's buffers by a step with zero gradients and a zero rate.
        if not squares and parameters and set(rates) == {(0,)}:
            return
        self._state.steps.append(
            step._replace(position=self._position(), parameters=parameters, gradient_norm=squares**0.5)
        )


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


def _parameters(optimizer: Optimizer) -> list[Any]:
    return [value for group in optimizer.param_groups for value in group["params"]]


def _as_floats(setting: Any) -> tuple[float, ...]:
    """Returns an optimizer setting such as `lr` or `betas` as floats, or an empty tuple if it is not numeric."""
    parts = setting if isinstance(setting, tuple | list) else [setting]
    is_number = [
        (isinstance(part, numbers.Real) and not isinstance(part, bool)) or (torch.is_tensor(part) and not part.ndim)
        for part in parts
    ]
    return tuple(map(float, parts)) if all(is_number) else ()


def _display_name(name: str, model: nn.Module) -> str:
    """Returns a tensor's name without wrappers such as DDP's `module`.

    A lone layer's `weight` says little, so it gets the name of the class in front.
    """
    parts = [part for part in name.split(".") if part not in _WRAPPERS]
    if len(parts) > 1 or "." in name:
        return ".".join(parts)
    return ".".join([type(model).__name__, *parts])


def _outside_compiled_code(hook: Callable[..., None]) -> Callable[..., None]:
    """Wraps a hook so that it is skipped while torch compiles or traces, and is hidden from torch's modes."""

    def guarded(*arguments: Any) -> None:
        if not torch.compiler.is_compiling() and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            with without_modes():
                hook(*arguments)

    return guarded
