"""Small summaries of the training state: weights, optimizers, schedulers, RNGs and saved tensors.

rank/recording/ makes them, and checks/state/ compares those of a restart with those of the uninterrupted run. A
`position` is the number of batches that the run had recorded by then.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .files import shown_path


class Sketch(NamedTuple):
    """A summary of one tensor, or of this rank's shard of it. Its numbers lie in arrays, to save memory."""

    digest: int  # a hash, for exact comparisons
    size: int  # the number of elements
    values: Sequence[float]  # a few elements from all over the tensor, for messages
    # Sums of all elements with random signs. The distance between two of these estimates that between the tensors.
    projection: Sequence[float] = ()
    epsilon: float = 0  # the relative rounding error of its dtype


@dataclass
class Parameter:
    """One trained parameter in one batch. All but `gradient` are from the start of that batch."""

    name: str
    weights: Sketch
    optimizer: str | None = None  # the name of its optimizer, if it has one
    # The optimizer's state for it, such as Adam's `exp_avg`. None in batches at which no restart can begin.
    buffers: Mapping[str, Sketch] | None = None
    has_accumulated: bool = False  # it holds a gradient from earlier batches
    gradient: Sketch | None = None  # as the optimizer used it; without one, as the backward pass left it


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


class Snapshot(NamedTuple):
    """The training state as the first backward pass of a batch begins, so before that batch has changed anything."""

    position: int
    parameters: Sequence[Parameter]
    parts: Mapping[str, Part] = {}
    rngs: Mapping[str, int] = {}  # a digest of each global RNG's state
    never_loaded: Mapping[str, str | None] = {}  # by optimizer: where it was made, if it has loaded no state_dict
    # With `Plan.gathers_shards`: whole tensors, by the parameter's name and the buffer's. That is "" for the weights.
    whole: Sequence[tuple[str, str, Sketch]] = ()


SettingKey = tuple[int, str]  # the number of a parameter group, and a name such as "lr"


class PackedSettings(Mapping[SettingKey, tuple[float, ...]]):
    """An optimizer's settings in one step. A dict of tuples would take ten times the memory, in each step of a run."""

    __slots__ = "_layout", "_numbers"

    def __init__(self, settings: Mapping[SettingKey, tuple[float, ...]], like: PackedSettings | None) -> None:
        """It shares what it has in common with `like`, the settings of the step before."""
        self._layout: dict[SettingKey, tuple[int, int]] = {}  # where each setting's numbers start and stop
        self._numbers: array[float] = array("d")
        for key, values in settings.items():
            self._layout[key] = len(self._numbers), len(self._numbers) + len(values)
            self._numbers.extend(values)
        if like is not None and like._layout == self._layout:
            self._layout = like._layout
        if like is not None and like._numbers == self._numbers:
            self._numbers = like._numbers

    def __getitem__(self, key: SettingKey) -> tuple[float, ...]:
        start, stop = self._layout[key]
        return tuple(self._numbers[start:stop])

    def __iter__(self) -> Iterator[SettingKey]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)


class Step(NamedTuple):
    """One step of one optimizer."""

    position: int
    optimizer: str  # its name
    settings: Mapping[SettingKey, tuple[float, ...]]  # such as the learning rate


class Forward(NamedTuple):
    """A call of a model with gradients on. A forward pass changes buffers and RNGs, so they are recorded before it."""

    position: int
    model: str
    tensors: Mapping[str, Sketch]  # its buffers and frozen parameters
    rngs: Mapping[str, int] = {}
    in_eval_mode: tuple[str, ...] = ()  # the names of its modules that are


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
    error: str = ""  # why we could not read it, if we could not

    @property
    def shown(self) -> str:
        return shown_path(self.path)

    def is_named(self, key: str, name: str) -> bool:
        """True if `name`, an entry of `ignore=`, is the file's path or base name, the key, or a parent of the key."""
        is_the_path = name.removeprefix("/") == self.shown.removeprefix("/")
        return is_the_path or name in (self.shown.rpartition("/")[2], key) or key.startswith((f"{name}.", f"{name}["))


@dataclass
class TrainingState:
    """All the state that one rank recorded in one run. A long run has snapshots of only some batches."""

    snapshots: dict[int, Snapshot] = field(default_factory=dict)  # by position, in order
    steps: list[Step] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
    saves: list[SavedFile] = field(default_factory=list)

    @property
    def first(self) -> Snapshot | None:
        """The snapshot of the run's first batch. It is at position 1 if the loop records a batch before its step."""
        return next(iter(self.snapshots.values()), None)
