"""The optimizers of a job."""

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
    def __init__(self) -> None:
        self.shapes: set[tuple[int, ...]] = set()  # of the parameters that were stepped
        self._made: list[weakref.ref[Optimizer]] = []
        after_each_new_optimizer(lambda optimizer, *_, **__: self._made.append(weakref.ref(optimizer)))

    def name_of(self, optimizer: Optimizer) -> str:
        alive = self.alive
        return type(optimizer).__name__ + (
            f" (optimizer {alive.index(optimizer)})" if optimizer in alive and len(alive) > 1 else ""
        )

    @property
    def alive(self) -> list[Optimizer]:
        """In the order in which they were made."""
        return list({id(each): each for each in (made() for made in self._made) if each is not None}.values())

    def parameters(self) -> list[torch.Tensor]:
        groups = [group for optimizer in self.alive for group in optimizer.param_groups]
        return list({id(parameter): parameter for group in groups for parameter in group["params"]}.values())
