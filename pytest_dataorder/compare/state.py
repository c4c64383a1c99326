"""After a resume on the right data, training must go on as in the reference."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import NamedTuple

from ..model.history import History
from ..model.results import Curve, Result, StateSymptom, failed
from ..model.state import Forward, Sketch, Step, TrainingState
from .thresholds import GROSS_ERROR, JUMP, ROUNDING, ROUNDING_IN_A_RING, SETTING, SETTING_AFTER_ROUNDING

FIXES: dict[StateSymptom, str] = {
    "weights": "save the model's whole state_dict at full precision, buffers and frozen parameters too, and load it",
    "schedule": "save the state_dict of both the scheduler and the optimizer, and load them after building both",
    "optimizer": "save each optimizer's state_dict, on every rank if it is sharded, and load it",
    "gradients": (
        "all else is equal, so save each rank's random generators and restore them last, as dropout draws from them; "
        "and save only right after an optimizer step, with the loss scaler if there is one"
    ),
}
_SETTINGS = {"lr": "the learning rate", "weight_decay": "the weight decay"}
_MOST_POINTS = 400


class Difference(NamedTuple):
    symptom: StateSymptom
    position: int  # in the reference
    text: str
    setting: tuple[int, str] = (0, "lr")


def compare(reference: History, starts: Sequence[int], resumed: History, when: str) -> Result | None:
    tolerance = ROUNDING if len(starts) <= 2 else ROUNDING_IN_A_RING
    calls = [call for stream in reference.streams for call in stream.facts.state.forwards]
    ranks = [
        _Rank(expected.facts.state, start, got.facts.state, tolerance)
        for expected, start, got in zip(reference.streams, starts, resumed.streams, strict=True)
    ]
    # What one rank or optimizer has lost reaches the gradients of all, so what was loaded comes first.
    found = [(each, rank) for rank, one in enumerate(ranks) for each in (*one.in_buffers(calls), *one.as_loaded())]
    found = found or [(each, rank) for rank, one in enumerate(ranks) if (each := one.first_difference())]
    if not found:
        return None
    difference, rank = min(found, key=lambda each: (each[0].position, list(FIXES).index(each[0].symptom)))
    epoch, step = reference.streams[rank].locate(max(starts[rank], difference.position - 1))
    return failed(
        difference.symptom,
        f"{when}, {difference.text}",
        f"first at rank {rank}, epoch {epoch}, step {step}",
        FIXES[difference.symptom],
        rank=rank,
        epoch=epoch,
        step=step,
        curves=ranks[rank].curves(difference.setting),
    )


def trains(history: History) -> bool:
    return any(stream.facts.state.steps for stream in history.streams)


def has_the_weights(reference: TrainingState, start: int, resumed: TrainingState) -> bool | None:
    """Whether a run began with the weights that the reference had after `start` batches. None if that is not known."""
    if not resumed.steps or not resumed.steps[0].parameters:
        return None
    first = resumed.steps[0]
    expected = next((step for step in reference.steps if step.position >= start + first.position), None)
    if expected is None or not expected.parameters:
        return None
    return [each.weights for each in expected.parameters] == [each.weights for each in first.parameters]


@dataclass
class _Rank:
    reference: TrainingState
    start: int
    resumed: TrainingState
    tolerance: float
    rounding: float = 0  # the largest relative error of the gradients so far; 0 while all is equal bit for bit

    @cached_property
    def owed(self) -> list[Step]:
        """A loop records a batch before its step or after it, so a step right at the cut may lie on either side."""
        first = self.resumed.steps[0].position if self.resumed.steps else 1
        return [step for step in self.reference.steps if step.position >= self.start + min(first, 1)]

    def in_buffers(self, calls: Sequence[Forward]) -> Iterator[Difference]:
        """At each model's first call. Ranks have their own statistics, and a checkpoint may keep those of any one."""
        firsts: dict[object, Forward] = {}
        for call in takewhile(lambda call: call.position == self.resumed.forwards[0].position, self.resumed.forwards):
            firsts.setdefault((call.model, *call.tensors), call)
        for got in firsts.values():
            alike = [call.tensors for call in calls if call[:2] == (self.start + got.position, got.model)]
            for name, sketch in got.tensors.items():
                # FSDP may have gathered it in one run.
                had = [tensors[name] for tensors in alike if name in tensors and tensors[name].size == sketch.size]
                if had and all(each.digest != sketch.digest for each in had):
                    yield Difference("weights", self.start, _told(f"`{name}`", had[0], sketch))

    def as_loaded(self) -> Iterator[Difference]:
        """At each optimizer's first step, unless another has moved its parameters by then."""
        moved: set[str] = set()
        for expected, got in zip(self.owed, self.resumed.steps, strict=False):
            names = {parameter.name for parameter in got.parameters}
            if expected.position == self.start + got.position and names and moved.isdisjoint(names):
                yield from islice(_before_a_step(expected._replace(position=self.start), got, is_exact=True), 1)
            moved |= names

    def first_difference(self) -> Difference | None:
        owed = self.owed
        for expected, got in zip(owed, self.resumed.steps, strict=False):
            if expected.position != self.start + got.position:
                batches = f"after batch {self.start + got.position:,}, and did so after batch {expected.position:,}"
                return Difference("gradients", expected.position, f"{got.optimizer} steps {batches}")
            if difference := next(self._in_a_step(expected, got), None):
                return difference
        if len(owed) != len(self.resumed.steps):
            text = f"the optimizer steps {len(self.resumed.steps):,} more times, and did so {len(owed):,} times"
            return Difference("gradients", owed[-1].position if owed else self.start, text)
        return None

    def curves(self, setting: tuple[int, str]) -> tuple[Curve, ...]:
        """Of the first optimizer that has the setting."""
        optimizer = next((step.optimizer for step in self.reference.steps if setting in step.schedule), None)
        runs = [(0, self.reference), (self.start, self.resumed)]
        steps = [[(at + step.position, step) for step in run.steps if step.optimizer == optimizer] for at, run in runs]
        settings = [[(at, step.schedule[setting][0]) for at, step in run if setting in step.schedule] for run in steps]
        norms = [[(at, step.gradient_norm) for at, step in run if step.parameters] for run in steps]
        return tuple(
            Curve(title, self.start, *map(_thinned, points))
            for title, points in ((_named(setting), settings), ("the norm of the gradients", norms))
        )

    def _in_a_step(self, expected: Step, got: Step) -> Iterator[Difference]:
        yield from _before_a_step(expected, got, is_exact=not self.rounding)
        pairs = list(zip(expected.parameters, got.parameters, strict=False))
        if not pairs:
            self.rounding = self.rounding or 1  # unwatched steps may have brought any amount
        elif any(_digest(before.gradient) != _digest(now.gradient) for before, now in pairs):
            yield from self._in_gradients(expected, got)

    def _in_gradients(self, expected: Step, got: Step) -> Iterator[Difference]:
        """All parameters count together, since some have a gradient that is nothing but rounding."""
        gaps: dict[str, float] = {}
        pairs, size = list(zip(expected.parameters, got.parameters, strict=False)), 0.0
        for before, now in pairs:
            old, new = (each.gradient.values if each.gradient else () for each in (before, now))
            gaps[before.name] = math.dist(old, new) if len(old) == len(new) else math.hypot(*old, *new)
            size = max(size, math.hypot(*old), math.hypot(*new))
        norms = expected.gradient_norm, got.gradient_norm
        error = max(max(gaps.values()) / (size or 1), abs(norms[0] - norms[1]) / (max(norms) or 1))
        is_broken = math.isfinite(norms[0]) and not math.isfinite(norms[1])
        if is_broken or error > (max(GROSS_ERROR, JUMP * self.rounding) if self.rounding else self.tolerance):
            worst = max(gaps, key=gaps.__getitem__)
            before, now = next(pair for pair in pairs if pair[0].name == worst)
            yield Difference(
                "gradients", expected.position, _told(f"the gradient of `{before.name}`", before.gradient, now.gradient)
            )
        self.rounding = max(self.rounding, error, 1e-9)


def _before_a_step(expected: Step, got: Step, *, is_exact: bool) -> Iterator[Difference]:
    pairs, at = list(zip(expected.parameters, got.parameters, strict=False)), expected.position
    for before, now in pairs if is_exact else ():
        yield from _exactly("weights", at, f"`{before.name}`", before.weights, now.weights)
    tolerance = SETTING if is_exact else SETTING_AFTER_ROUNDING
    for key in [key for key in expected.schedule if key in got.schedule]:
        values = zip(expected.schedule[key], got.schedule[key], strict=False)
        if not all(math.isclose(old, new, rel_tol=tolerance) or old != old for old, new in values):
            new, old = (", ".join(f"{value:.7g}" for value in step.schedule[key]) for step in (got, expected))
            of = f" of {got.optimizer}" if "(" in got.optimizer else ""  # one of several has its number there
            yield Difference("schedule", at, f"{_named(key)}{of} is {new}, and was {old}", key)
    for before, now in pairs if is_exact else ():
        # A step count says less than a moment, so it comes last.
        for name in sorted(before.buffers.keys() | now.buffers.keys(), key=lambda name: (name == "step", name)):
            what = f"`{name}` of {got.optimizer} for `{before.name}`"
            yield from _exactly("optimizer", at, what, before.buffers.get(name), now.buffers.get(name))


def _exactly(symptom: StateSymptom, at: int, what: str, old: Sketch | None, new: Sketch | None) -> Iterator[Difference]:
    if _digest(old) != _digest(new):
        yield Difference(symptom, at, _told(what, old, new))


def _told(what: str, old: Sketch | None, new: Sketch | None) -> str:
    if old is None or new is None:
        there = (new or old or Sketch(0, 0, ())).values
        value = f"{max(there, key=abs, default=0):.7g}"
        return (
            f"{what} is missing, and had a value of {value}"
            if old
            else f"{what} has a value of {value}, and was missing"
        )
    pairs = [pair for pair in zip(old.values, new.values, strict=False) if pair[0] != pair[1]]
    if not pairs:
        return f"{what} differs in its type, or in a few of its {old.size:,} values"
    was, now = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
    return (
        f"{what} is {now:.9g}, and was {was:.9g}"
        if old.size == 1
        else f"a value of {what} is {now:.9g}, and was {was:.9g}"
    )


def _digest(sketch: Sketch | None) -> int | None:
    return sketch and sketch.digest


def _named(setting: tuple[int, str]) -> str:
    group, name = setting
    return f"{_SETTINGS.get(name, f'`{name}`')} of group {group}"


def _thinned(points: list[tuple[int, float]]) -> tuple[tuple[int, float], ...]:
    return tuple(point for point in points[:: len(points) // _MOST_POINTS + 1] if math.isfinite(point[1]))
