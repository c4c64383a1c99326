"""Lines a restart's records up with those of the uninterrupted run (the reference), and describes how two differ.

`loaded.py`, `training.py` and `saves.py` all start from here.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from ...records.history import History
from ...records.state import Forward, Parameter, Sketch, Snapshot, Step, TrainingState
from ...records.symptoms import StateSymptom

_SETTINGS = {"lr": "the learning rate", "weight_decay": "the weight decay"}


class Difference(NamedTuple):
    """One difference in the training state, which `comparison.py` turns into a failure."""

    symptom: StateSymptom
    text: str
    rank: int = 0
    batch: int = 0  # counted from the restart's first
    details: tuple[str, ...] = ()  # what else was seen
    cause: str = ""  # why it differs, if the records show that
    fix: str = ""  # if the symptom's usual one does not fit
    setting: tuple[int, str] = (0, "lr")  # the parameter group and the setting to plot


@dataclass(frozen=True)
class RankPair:
    """One rank's records in the reference, and in a run that began after `start` of the reference's batches."""

    rank: int
    reference: TrainingState
    start: int
    resumed: TrainingState

    def snapshots(self, batch: int = 0) -> tuple[Snapshot, Snapshot] | None:
        """Returns both runs' snapshots of the restart's batch with this number, if both have one."""
        if self.resumed.first is None:
            return None
        position = self.resumed.first.position + batch
        expected = self.reference.snapshots.get(self.start + position)
        got = self.resumed.snapshots.get(position)
        return (expected, got) if expected and got else None

    def batches(self) -> list[int]:
        """Returns the numbers of the restart's batches that it has a snapshot of."""
        first = min(self.resumed.snapshots, default=0)
        return [position - first for position in self.resumed.snapshots]

    def calls(self, batch: int = 0) -> Iterator[tuple[list[Forward], Forward]]:
        """Yields each model's first call in one batch of the restart, after the reference's calls in that batch."""
        position = min(self.resumed.snapshots, default=0) + batch
        first_calls: dict[object, Forward] = {}
        for call in self.resumed.forwards:
            if call.position == position:
                first_calls.setdefault((call.model, *call.tensors), call)
        for got in first_calls.values():
            wanted = self.start + position, got.model
            yield [call for call in self.reference.forwards if (call.position, call.model) == wanted], got

    def steps(self) -> Iterator[tuple[Step, Step]]:
        """Yields the optimizer steps that both runs made after the same batch."""
        expected = _by_position(self.reference.steps)
        for position, steps in _by_position(self.resumed.steps).items():
            counterparts = expected.get(self.start + position, [])
            if len(counterparts) == len(steps):
                yield from zip(counterparts, steps, strict=True)


def rank_pairs(reference: History, starts: Sequence[int], resumed: History) -> list[RankPair]:
    streams = zip(reference.streams, starts, resumed.streams, strict=True)
    return [RankPair(rank, old.facts.state, start, new.facts.state) for rank, (old, start, new) in enumerate(streams)]


def _by_position(steps: Sequence[Step]) -> dict[int, list[Step]]:
    return {position: list(group) for position, group in groupby(steps, key=lambda step: step.position)}


def paired(expected: Snapshot, got: Snapshot) -> list[tuple[int, Parameter, Parameter]]:
    """Pairs the parameters of two snapshots. Each pair comes with its index in `expected`.

    They are paired by name. Where a name repeats or is unknown, the parameter with the nearest weights is taken.
    """
    by_name: dict[str, list[int]] = {}
    for index, parameter in enumerate(expected.parameters):
        by_name.setdefault(parameter.name, []).append(index)
    names = {parameter.name for parameter in got.parameters}
    unknown = [index for index, parameter in enumerate(expected.parameters) if parameter.name not in names]
    pairs = []
    for now in got.parameters:
        free = by_name.get(now.name, unknown)
        distances = {}
        for index in free:
            before = expected.parameters[index]
            if before.weights.size == now.weights.size:  # FSDP may have gathered it in only one run
                distances[index] = distance(before.weights, now.weights)
                if not distances[index]:
                    break
        if distances:
            index = min(distances, key=distances.__getitem__)
            free.remove(index)
            pairs.append((index, expected.parameters[index], now))
    return pairs


def digest(sketch: Sketch | None) -> int | None:
    return sketch and sketch.digest


def norm(sketch: Sketch | None) -> float:
    """Estimates a tensor's L2 norm."""
    return math.hypot(*sketch.projection) if sketch else 0


def distance(old: Sketch | None, new: Sketch | None) -> float:
    """Estimates the L2 distance between two tensors. A missing tensor counts as zero."""
    if digest(old) == digest(new):
        return 0
    if old and new and len(old.projection) == len(new.projection):
        return math.dist(old.projection, new.projection)
    return math.hypot(norm(old), norm(new))


def describe_difference(what: str, old: Sketch | None, new: Sketch | None) -> str:
    """Says how the tensor named `what` differs, by the recorded value that changed most."""
    if old is None or new is None:
        return f"{what} is missing" if old else f"{what} exists, but did not in the uninterrupted run"
    pairs = [(was, now) for was, now in zip(old.values, new.values, strict=False) if was != now]
    if not pairs:
        return f"{what} differs in its type, or in a few of its {old.size:,} values"
    was, now = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
    if old.size == 1:
        return f"{what} is {now:.9g}, and was {was:.9g}"
    return f"a value of {what} is {now:.9g}, and was {was:.9g}"


def other_setting(expected: Step, got: Step, tolerance: float) -> Difference | None:
    """Returns the first setting of a parameter group that differs, such as its learning rate.

    Groups may come in another order, as when they are built from a set. So any unused group with equal settings fits.
    """

    def is_equal(old_group: int, key: tuple[int, str]) -> bool:
        values = zip(expected.settings.get((old_group, key[1]), ()), got.settings[key], strict=False)
        return all(math.isclose(old, new, rel_tol=tolerance) or math.isnan(old) for old, new in values)

    unused = sorted({group for group, _ in expected.settings})
    for group, of_a_group in groupby(got.settings, key=lambda key: key[0]):
        keys = list(of_a_group)
        fitting = next((old for old in unused if all(is_equal(old, key) for key in keys)), None)
        if fitting is not None:
            unused.remove(fitting)
        elif unused:
            old_group = group if group in unused else unused[0]
            key = next(key for key in keys if not is_equal(old_group, key))
            now = ", ".join(f"{value:.7g}" for value in got.settings[key])
            before = ", ".join(f"{value:.7g}" for value in expected.settings[old_group, key[1]])
            owner = f" of {got.optimizer}" if "(" in got.optimizer else ""  # several optimizers are numbered
            return Difference("schedule", f"{setting_name(key)}{owner} is {now}, and was {before}", setting=key)
    return None


def setting_name(setting: tuple[int, str]) -> str:
    group, name = setting
    return f"{_SETTINGS.get(name, f'`{name}`')} of group {group}"
