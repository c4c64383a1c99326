"""Small sketches of the training state. A position counts the batches that its run had recorded by then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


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


PartKind = Literal["module", "scheduler", "scaler", "scores"]


class Part(NamedTuple):
    """An object with state, beside the model that is trained and its optimizers."""

    kind: PartKind
    name: str  # as the user's code has it, and where it was made
    values: Mapping[str, Sketch]
    never_loaded: str | None = None  # where it was made, if load_state_dict was never called on it
    forecast: Sequence[tuple[float, ...]] = ()  # a scheduler's rates to come; only in an experiment


class Step(NamedTuple):
    """One step of one optimizer."""

    position: int
    optimizer: str
    schedule: Mapping[tuple[int, str], tuple[float, ...]]  # by group and name
    parameters: Sequence[Parameter] = ()  # only for some steps after each cut
    gradient_norm: float = 0
    parts: Mapping[str, Part] = {}  # before the first step on a batch
    never_loaded: str | None = None  # as for a part


class Forward(NamedTuple):
    """A model's buffers and frozen parameters as it is called."""

    position: int
    model: str
    tensors: Mapping[str, Sketch]


class SavedTensor(NamedTuple):
    sketch: Sketch
    shape: tuple[int, ...]
    is_like_a_parameter: bool


class SavedFile(NamedTuple):
    path: str
    position: int
    tensors: Mapping[str, SavedTensor]  # by their keys; lone numbers and whole numbers are left out


@dataclass
class TrainingState:
    steps: list[Step] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
    saves: list[SavedFile] = field(default_factory=list)
