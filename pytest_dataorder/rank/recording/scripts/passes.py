"""Describes the data of a backward pass, and joins one or more passes into a batch.

`BatchWatch` builds each `Pass`, and `ScriptWatch` records an `Example` of them. `values.py` explains "operand" and
"computed".

Two detectors tell what kind of pass it is: one that reuses the data of the last, or one that the script undoes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import nn

from ....errors import UsageError
from ....patching.torch_internals import without_modes
from ....records.training import Freshness, Lineage, Weights
from ..digest import digest_of
from ..indices import Provenance, joined
from ..optimizers import Optimizers
from ..sketches import weights_of
from .values import Operand, Origin


class Input(NamedTuple):
    """Holds one tensor that a module was called with."""

    tensor: torch.Tensor
    value: torch.Tensor  # its copy in the call's `inputs`
    origin: Origin


@dataclass(eq=False)
class Call:
    """Holds one call of an outermost module, with copies of its inputs."""

    serial: int
    module: nn.Module
    inputs: dict[str, Any]
    tensors: Sequence[Input]
    provenance: Provenance | None
    too_deep: Sequence[str]  # the arguments with data that is nested too deep to be recorded


@dataclass(frozen=True)
class Pass:
    """Holds one backward pass: the module calls and the operands that its loss depends on."""

    calls: Sequence[Call]
    operands: Sequence[Operand]  # all that reached the loss, and those from which an input was computed
    values: Sequence[torch.Tensor]  # the copies of the operands' tensors
    line: str
    lacks_operands: bool  # more operands reached the loss than are kept

    @cached_property
    def inputs(self) -> list[Input]:
        return [module_input for call in self.calls for module_input in call.tensors]

    @cached_property
    def provenance(self) -> Provenance | None:
        of_calls = [call.provenance for call in self.calls if call.inputs and call.provenance]
        return joined(of_calls or [operand.provenance for operand in self.operands if operand.provenance])

    @cached_property
    def data(self) -> frozenset[int]:
        """The digests of the inputs that are not computed, or without any, of the operands. Pure noise is left out."""
        given = [(value, origin) for value, origin in self._input_values if not origin.is_computed]
        return frozenset(_digest(value) for value, origin in given or self._operand_values if not origin.is_noise)

    @property
    def noise(self) -> frozenset[int]:
        """The digests of the inputs and operands that are nothing but random numbers."""
        taken = self._input_values + self._operand_values
        return frozenset(_digest(value) for value, origin in taken if origin.is_noise)

    @property
    def modules(self) -> str:
        return " ".join(type(call.module).__name__ for call in self.calls)

    @property
    def _input_values(self) -> list[tuple[torch.Tensor, Origin]]:
        return [(module_input.value, module_input.origin) for module_input in self.inputs]

    @property
    def _operand_values(self) -> list[tuple[torch.Tensor, Origin]]:
        return [(value, operand.origin) for value, operand in zip(self.values, self.operands, strict=True)]


class BatchReuseDetector:
    """Tells whether each pass has other data than the one before it."""

    def __init__(self) -> None:
        self._fetched: Pass | None = None  # the last pass with data from a DataLoader
        self._own: Pass | None = None  # the last pass with data from elsewhere
        self._noise = frozenset[int]()  # the latest; a GAN may use the same noise for both of its models

    def of(self, new: Pass) -> Freshness:
        """Classifies the next pass.

        Data from a DataLoader is "fetched" or, if reused, "fetched before". Other data is "own" or, if reused, "had
        before".
        """
        if provenance := new.provenance:
            old, self._fetched = self._fetched, new
            is_the_same = old and old.provenance and old.provenance.serial == provenance.serial
            if old and is_the_same and (provenance.whole or old.data == new.data):
                return "fetched before"
            return "fetched"
        data = new.data - self._noise
        self._noise = new.noise or self._noise
        if not data:
            return "no data"
        old, self._own = self._own, new
        return "had before" if old and data <= old.data else "own"


class Example:
    """Holds one batch of a script, made from one or more backward passes.

    Its fields have the names of the arguments: `x`, and in a second call `x_2`. `lead` is the pass that takes the
    batch's data, and `inputs` are its inputs. `later_inputs` are those of the other passes. `operands` is the other
    data that reached the loss.
    """

    def __init__(self, passes: Sequence[Pass]) -> None:
        if len(passes) == 1:
            self.lead = passes[0]
        else:  # prefer a pass with a loader's batch, and then one with any data
            self.lead = min(passes, key=lambda backward: (not backward.provenance, not backward.data))
        self._passes = [self.lead, *(backward for backward in passes if backward is not self.lead)]

        calls = (call for backward in self._passes for call in backward.calls)
        inputs = _numbered(item for call in calls for item in call.inputs.items())
        lead_count = sum(len(call.inputs) for call in self.lead.calls)
        self.inputs = dict(list(inputs.items())[:lead_count])
        self.later_inputs = dict(list(inputs.items())[lead_count:])

        pairs: list[tuple[Operand, torch.Tensor]] = []
        for backward in self._passes:
            pairs += zip(backward.operands, backward.values, strict=True)
        self._operands = _numbered((operand.name, operand) for operand, _ in pairs)
        self.operands = {name: value for name, (_, value) in zip(self._operands, pairs, strict=True)}

    @cached_property
    def in_place_of_inputs(self) -> list[str]:
        """The names of the operands that show which samples the batch holds, where computed inputs cannot.

        These are the operands that the leading pass's inputs were computed from. If there are none, and no input is
        data, they are all operands.
        """
        sources: set[Operand] = set()
        for given in self.lead.inputs:
            if given.origin.is_computed:
                sources.update(given.origin.operands)
        has_none = not sources and all(given.origin.is_computed for given in self.lead.inputs)
        return [name for name, operand in self._operands.items() if operand in sources or has_none]

    def lineage(self, fields: Mapping[str, Any]) -> Lineage:
        """Says which of the recorded `fields` were computed and from which operands, and which operands are random."""
        inputs = [given for backward in self._passes for given in backward.inputs]
        drawn = self._random_operands(inputs)
        computed = {}
        for given in inputs:
            if given.origin.is_computed:
                names = frozenset(name for name, operand in self._operands.items() if operand in given.origin.operands)
                computed[_digest(given.value)] = names - drawn
        sources = {name: computed[field.digest] for name, field in fields.items() if field.digest in computed}
        return Lineage(sources, drawn)

    def _random_operands(self, inputs: Sequence[Input]) -> frozenset[str]:
        """Names the operands that depend on random numbers which are not part of the data.

        Random numbers that shaped an input, such as those that chose the batch's indices, are part of the data.
        """
        data_draws = {draw for given in inputs for draw in given.origin.draws}
        for name, operand in self._operands.items():
            if name in self.in_place_of_inputs and not operand.origin.is_noise:
                data_draws |= operand.origin.draws
        return frozenset(name for name, operand in self._operands.items() if not operand.origin.draws <= data_draws)


def _numbered(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a dict in which repeated names get a number: `x`, `x_2`, `x_3`."""
    numbered: dict[str, Any] = {}
    for name, value in items:
        names = (name if times == 1 else f"{name}_{times}" for times in range(1, len(numbered) + 2))
        numbered[next(candidate for candidate in names if candidate not in numbered)] = value
    return numbered


def _digest(tensor: torch.Tensor) -> int:
    """Returns the digest of the tensor's first field, or 0 if it cannot be hashed."""
    with suppress(UsageError, StopIteration):
        return next(iter(digest_of(tensor).fields.values())).digest
    return 0


class WarmupDetector:
    """Detects a backward pass that the script undoes, as it does after warming up its kernels.

    It follows the gradients and the weights from one pass to the next. `ScriptWatch` stores the answer with each batch,
    so that a warm-up can be left out of later runs.
    """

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
