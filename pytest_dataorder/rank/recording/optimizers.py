"""Keeps track of a job's optimizers, through which `StateWatch` and `ScriptWatch` find the trained parameters."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import torch
from torch.optim import Optimizer

from ...patching.patches import patch


def after_each_new_optimizer(listener: Callable[..., None]) -> None:
    for name in ("__init__", "__setstate__"):  # a checkpoint may hold a whole optimizer
        patch(Optimizer, name).after(listener)


class Optimizers:
    """Holds a weak reference to each optimizer that is constructed or unpickled from now on."""

    def __init__(self) -> None:
        self.shapes: set[tuple[int, ...]] = set()  # of the parameters that were stepped
        self._made: list[weakref.ref[Optimizer]] = []
        after_each_new_optimizer(lambda optimizer, *_, **__: self._made.append(weakref.ref(optimizer)))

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
        groups = [group for optimizer in self.alive for group in optimizer.param_groups]
        return list({id(parameter): parameter for group in groups for parameter in group["params"]}.values())
