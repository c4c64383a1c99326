"""The optimizers of a job, and how often they have stepped."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook


class Optimizers:
    def __init__(self) -> None:
        self.steps = 0
        self._made: list[weakref.ref[Optimizer]] = []
        for name in ("__init__", "__setstate__"):  # a checkpoint may hold a whole optimizer
            self._watch(name)
        register_optimizer_step_post_hook(self._count)

    @property
    def alive(self) -> list[Optimizer]:
        """In the order in which they were made."""
        return list({id(each): each for each in (made() for made in self._made) if each is not None}.values())

    def parameters(self) -> list[torch.Tensor]:
        groups = [group for optimizer in self.alive for group in optimizer.param_groups]
        return list({id(parameter): parameter for group in groups for parameter in group["params"]}.values())

    def _watch(self, name: str) -> None:
        method = getattr(Optimizer, name)

        def noted(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            method(optimizer, *args, **kwargs)
            self._made.append(weakref.ref(optimizer))

        setattr(Optimizer, name, noted)

    def _count(self, *about: object) -> None:
        self.steps += 1
