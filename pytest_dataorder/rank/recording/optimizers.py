"""Keeps track of a job's optimizers, through which `StateWatch` and `ScriptWatch` find the trained parameters.

It also names those parameters. Their order in an optimizer can differ from run to run, as when they come from a set.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ...patching.patches import patch
from .indices import WeakIdMap

_WRAPPERS = ("module", "_orig_mod", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


def after_each_new_optimizer(listener: Callable[..., None]) -> None:
    for name in ("__init__", "__setstate__"):  # a checkpoint may hold a whole optimizer
        patch(Optimizer, name).after(listener)


class Optimizers:
    """Holds a weak reference to each optimizer and module that is constructed or unpickled from now on."""

    def __init__(self) -> None:
        self.shapes: set[tuple[int, ...]] = set()  # of the parameters that were trained
        self._made: list[weakref.ref[Optimizer]] = []
        after_each_new_optimizer(lambda optimizer, *_, **__: self._made.append(weakref.ref(optimizer)))
        self._modules = weakref.WeakValueDictionary[int, nn.Module]()
        self._names = WeakIdMap[str]()
        for name in ("__init__", "__setstate__"):
            patch(nn.Module, name).before(self._note_a_module)
        self._zero_3 = weakref.WeakKeyDictionary[Optimizer, list[torch.Tensor]]()
        patch("deepspeed.runtime.zero.stage3:DeepSpeedZeroOptimizer_Stage3", "__init__").after(self._note_zero_3)

    def _note_a_module(self, module: nn.Module, /, *args: object, **kwargs: object) -> None:
        if not torch.compiler.is_compiling():
            self._modules[id(module)] = module

    def named(self, parameters: Iterable[torch.Tensor]) -> list[tuple[str, torch.Tensor]]:
        """Returns the parameters with their names in their outermost module, sorted by name. Names may repeat."""
        parameters = list(parameters)
        unnamed = {id(value): value for value in parameters if id(value) not in self._names.by_id}
        if unnamed:
            for module in outermost(list(self._modules.values())):
                for name, value in module.named_parameters():
                    if unnamed.pop(id(value), None) is not None:
                        self._names.note(value, display_name(name, module))
            for loose in unnamed.values():
                self._names.note(loose, "parameter")
        return sorted(((self._names.by_id[id(value)], value) for value in parameters), key=lambda pair: pair[0])

    def name_of(self, optimizer: Optimizer) -> str:
        """Returns the optimizer's name for messages: its class, and its number if there are several."""
        alive = self.alive
        name = type(optimizer).__name__
        if optimizer in alive and len(alive) > 1:
            return f"{name} (optimizer {alive.index(optimizer)})"
        return name

    @property
    def alive(self) -> list[Optimizer]:
        """The optimizers that still exist, each once, in the order in which they were made."""
        optimizers = (reference() for reference in self._made)
        return list({id(optimizer): optimizer for optimizer in optimizers if optimizer is not None}.values())

    def parameters(self) -> list[torch.Tensor]:
        """Returns the parameters of all live optimizers, each once."""
        return list({id(value): value for optimizer in self.alive for value in self.parameters_of(optimizer)}.values())

    def parameters_of(self, optimizer: Optimizer) -> list[Any]:
        if optimizer in self._zero_3:
            return list(self._zero_3[optimizer])
        return [value for group in optimizer.param_groups for value in group["params"]]

    def _note_zero_3(self, wrapper: Any, *args: object, **kwargs: object) -> None:
        """DeepSpeed's ZeRO-3 gives an optimizer its parameters only for the moment of a step."""
        self._zero_3[wrapper.optimizer] = wrapper.fp32_partitioned_groups_flat


def outermost(modules: list[nn.Module]) -> list[nn.Module]:
    """Returns the modules that are inside no other, and whose construction has begun."""
    built = [module for module in modules if "_modules" in vars(module)]
    inside = {id(child) for module in built for child in vars(module)["_modules"].values()}
    return [module for module in built if id(module) not in inside]


def display_name(name: str, model: nn.Module) -> str:
    """Returns the name of a model's tensor or submodule without wrappers such as DDP's `module`.

    A lone `weight` says little, so it gets the name of the class in front.
    """
    parts = [part for part in name.split(".") if part and part not in _WRAPPERS]
    if parts and "." in name:
        return ".".join(parts)
    return ".".join([type(model).__name__, *parts])
