"""The data of a backward pass, and the batch that one or more of them make."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import nn

from ....errors import UsageError
from ....records.training import Freshness, Lineage
from ..digest import digest_of
from ..indices import Provenance, joined
from .values import Operand, Origin


class Input(NamedTuple):
    tensor: torch.Tensor
    value: torch.Tensor  # its copy in the call's `inputs`
    origin: Origin


@dataclass(eq=False)
class Call:
    """Of an outermost module."""

    serial: int
    module: nn.Module
    inputs: dict[str, Any]
    tensors: Sequence[Input]
    provenance: Provenance | None


@dataclass(frozen=True)
class Pass:
    calls: Sequence[Call]
    operands: Sequence[Operand]  # all that reached the loss, and those from which an input was computed
    values: Sequence[torch.Tensor]  # theirs
    line: str

    @cached_property
    def inputs(self) -> list[Input]:
        return [each for call in self.calls for each in call.tensors]

    @cached_property
    def provenance(self) -> Provenance | None:
        of_calls = [call.provenance for call in self.calls if call.inputs and call.provenance]
        return joined(of_calls or [each.provenance for each in self.operands if each.provenance])

    @cached_property
    def data(self) -> frozenset[int]:
        """Digests of what it takes that is neither computed nor mere noise."""
        given = [(value, origin) for value, origin in self._input_values if not origin.is_computed]
        return frozenset(_digest(value) for value, origin in given or self._operand_values if not origin.is_noise)

    @property
    def noise(self) -> frozenset[int]:
        taken = self._input_values + self._operand_values
        return frozenset(_digest(value) for value, origin in taken if origin.is_noise)

    @property
    def modules(self) -> str:
        return " ".join(type(call.module).__name__ for call in self.calls)

    @property
    def _input_values(self) -> list[tuple[torch.Tensor, Origin]]:
        return [(each.value, each.origin) for each in self.inputs]

    @property
    def _operand_values(self) -> list[tuple[torch.Tensor, Origin]]:
        return [(value, each.origin) for value, each in zip(self.values, self.operands, strict=True)]


class BatchReuseDetector:
    """Tells whether each pass has other data than the one before it."""

    def __init__(self) -> None:
        self._fetched: Pass | None = None
        self._own: Pass | None = None
        self._noise = frozenset[int]()  # the latest; a GAN may draw once for both of its models

    def of(self, new: Pass) -> Freshness:
        if found := new.provenance:
            old, self._fetched = self._fetched, new
            is_the_same = old and old.provenance and old.provenance.serial == found.serial
            return "fetched before" if old and is_the_same and (found.whole or old.data == new.data) else "fetched"
        data, self._noise = new.data - self._noise, new.noise or self._noise
        if not data:
            return "no data"
        old, self._own = self._own, new
        return "had before" if old and data <= old.data else "own"


class Example:
    """A batch. Its fields have the names of the arguments: `x`, and in a second call `x_2`."""

    def __init__(self, passes: Sequence[Pass]) -> None:
        self.lead = passes[0] if len(passes) == 1 else min(passes, key=lambda it: (not it.provenance, not it.data))
        self._passes = [self.lead, *(each for each in passes if each is not self.lead)]
        inputs = _numbered(item for each in self._passes for call in each.calls for item in call.inputs.items())
        own = sum(len(call.inputs) for call in self.lead.calls)
        self.inputs, self.later_inputs = dict(list(inputs.items())[:own]), dict(list(inputs.items())[own:])
        pairs = [pair for each in self._passes for pair in zip(each.operands, each.values, strict=True)]
        self._operands = _numbered((operand.name, operand) for operand, _ in pairs)
        self.operands = {name: value for name, (_, value) in zip(self._operands, pairs, strict=True)}

    @cached_property
    def in_place_of_inputs(self) -> list[str]:
        """The operands that show which samples the batch holds."""
        sources = {each for given in self.lead.inputs if given.origin.is_computed for each in given.origin.operands}
        has_none = not sources and all(given.origin.is_computed for given in self.lead.inputs)
        return [name for name, each in self._operands.items() if each in sources or has_none]

    def lineage(self, fields: Mapping[str, Any]) -> Lineage:
        inputs = [each for one in self._passes for each in one.inputs]
        # A draw that has shaped an input, such as that of the batch's indices, is part of the data.
        shaping = [each.origin for each in inputs]
        shaping += [each.origin for name, each in self._operands.items() if name in self.in_place_of_inputs]
        granted = {draw for at, one in enumerate(shaping) if at < len(inputs) or not one.is_noise for draw in one.draws}
        drawn = frozenset(name for name, each in self._operands.items() if not each.origin.draws <= granted)
        computed = {
            _digest(each.value): frozenset(n for n, it in self._operands.items() if it in each.origin.operands) - drawn
            for each in inputs
            if each.origin.is_computed
        }
        return Lineage({name: computed[it.digest] for name, it in fields.items() if it.digest in computed}, drawn)


def _numbered(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    numbered: dict[str, Any] = {}
    for name, value in items:
        names = (name if times == 1 else f"{name}_{times}" for times in range(1, len(numbered) + 2))
        numbered[next(each for each in names if each not in numbered)] = value
    return numbered


def _digest(tensor: torch.Tensor) -> int:
    with suppress(UsageError, StopIteration):
        return next(iter(digest_of(tensor).fields.values())).digest
    return 0
