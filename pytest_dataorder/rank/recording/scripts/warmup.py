"""Detects a backward pass that the script undoes, as it does after warming up its kernels.

`ScriptWatch` stores the answer with each batch, so that a warm-up can be left out of later runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ....patching.torch_internals import without_modes
from ....records.training import Weights
from ..optimizers import Optimizers
from ..sketches import weights_of
from .passes import Call


class WarmupDetector:
    """Follows the gradients and the weights from one backward pass to the next."""

    def __init__(self, optimizers: Optimizers) -> None:
        self._optimizers = optimizers
        self._left_gradients = False
        self._stepped_to: Weights | None = None  # the weights after a step, if one followed the last pass
        self._parameters: list[torch.Tensor] = []  # that the current pass reaches

    def before_backward(self, calls: Sequence[Call]) -> bool:
        """True if the last pass was undone: its gradients are gone, and so is any step that was taken on them."""
        self._parameters = [parameter for call in calls for parameter in call.module.parameters()]
        stepped_to, self._stepped_to = self._stepped_to, None
        if not self._left_gradients:
            return False
        if any(map(_holds_a_gradient, self._optimizers.parameters() or self._parameters)):
            return False
        return stepped_to is None or stepped_to != weights_of(self._optimizers.parameters())

    def after_backward(self) -> None:
        parameters = [*self._parameters, *self._optimizers.parameters()]  # under FSDP, these are not the same
        with without_modes():
            self._left_gradients = any(_gradient(parameter) is not None for parameter in parameters)
        self._parameters = []

    def after_step(self) -> None:
        with without_modes():
            self._stepped_to = weights_of(self._optimizers.parameters())


def _gradient(parameter: torch.Tensor) -> torch.Tensor | None:
    gradient: Any = parameter.grad if parameter.is_leaf else None
    return gradient.to_local() if hasattr(gradient, "to_local") else gradient  # type: ignore[no-any-return]


def _holds_a_gradient(parameter: torch.Tensor) -> bool:
    """True if the parameter has a gradient that is not all zeros. A sparse gradient always counts."""
    gradient = _gradient(parameter)
    return gradient is not None and (gradient.layout != torch.strided or bool(gradient.any()))
