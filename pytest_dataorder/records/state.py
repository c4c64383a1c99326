"""Small summaries of the training state: weights, optimizers, schedulers and saved tensors.

rank/recording/ makes them, and checks/state/ compares those of a restart with those of the uninterrupted run. A
`position` is the number of batches that the run had recorded by then.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Sketch(NamedTuple):
    """A summary of one tensor, or of this rank's shard of it."""

    digest: int  # a hash, for exact comparisons
    size: int  # the number of elements
    values: tuple[float, ...]  # a few elements from all over the tensor, to measure how far two tensors differ


class Parameter(NamedTuple):
    """One parameter at an optimizer step. Its weights and buffers are from before the step."""

    name: str
    weights: Sketch | None
    buffers: Mapping[str, Sketch]  # the optimizer's state for this parameter, such as Adam's `exp_avg`
    gradient: Sketch | None = None


# "scores" are the best values and counters that an object such as an early stopper keeps.
PartKind = Literal["module", "scheduler", "scaler", "scores"]


class Part(NamedTuple):
    """An object with state other than the trained model and its optimizers, such as a scheduler or an EMA model."""

    kind: PartKind
    name: str  # its name in the user's code, and where it was made
    values: Mapping[str, Sketch]
    never_loaded: str | None = None  # where it was made, if load_state_dict was never called on it
    # The rates that a scheduler will give; recorded only with `Probe.forecast`.
    forecast: Sequence[tuple[float, ...]] = ()


class Step(NamedTuple):
    """One step of one optimizer."""

    position: int
    optimizer: str  # its name
    # Settings such as the learning rate, by parameter group and name.
    schedule: Mapping[tuple[int, str], tuple[float, ...]]
    parameters: Sequence[Parameter] = ()  # recorded only for some steps after each checkpoint
    gradient_norm: float = 0
    parts: Mapping[str, Part] = {}  # recorded only before the first optimizer step of a batch
    never_loaded: str | None = None  # where the optimizer was made, if load_state_dict was never called on it


class Forward(NamedTuple):
    """A model's buffers and frozen parameters as it is called."""

    position: int
    model: str
    tensors: Mapping[str, Sketch]


class SavedTensor(NamedTuple):
    """A tensor in a checkpoint file."""

    sketch: Sketch
    shape: tuple[int, ...]
    is_like_a_parameter: bool  # it has the shape of one of the model's parameters


class SavedFile(NamedTuple):
    """A checkpoint file that the job wrote."""

    path: str
    position: int
    tensors: Mapping[str, SavedTensor]  # by key; scalars and tensors that are not floating point are left out

    @property
    def shown(self) -> str:
        """The path as the job knows it, without the top folder that the plugin adds."""
        return self.path.partition("/")[2]

    def is_named(self, key: str, name: str) -> bool:
        """True if `name`, an entry of `ignore=`, is the file's path or base name, the key, or a parent of the key."""
        return name in (self.shown, self.shown.rpartition("/")[2], key) or key.startswith((f"{name}.", f"{name}["))


@dataclass
class TrainingState:
    """All the state that one rank recorded in one run."""

    steps: list[Step] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
    saves: list[SavedFile] = field(default_factory=list)
