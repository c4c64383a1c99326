"""Small sketches of the training state. A position counts the batches that its run had recorded by then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Sketch(NamedTuple):
    """A rank's part of a tensor."""

    digest: int
    size: int
    values: tuple[float, ...]  # a few, from all over it


class Parameter(NamedTuple):
    name: str
    weights: Sketch | None  # before the step, like its buffers in the optimizer
    buffers: Mapping[str, Sketch]
    gradient: Sketch | None = None


class Step(NamedTuple):
    """One step of one optimizer."""

    position: int
    optimizer: str
    schedule: Mapping[tuple[int, str], tuple[float, ...]]  # by group and name
    parameters: Sequence[Parameter] = ()  # only for some steps after each cut
    gradient_norm: float = 0


class Forward(NamedTuple):
    """A model's buffers and frozen parameters as it is called."""

    position: int
    model: str
    tensors: Mapping[str, Sketch]


@dataclass
class TrainingState:
    steps: list[Step] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
