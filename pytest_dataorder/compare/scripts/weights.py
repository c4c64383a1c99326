"""Finds the step from which a script resumed, by looking for its weights in the uninterrupted run.

`placing.py` calls this. `moments` has the uninterrupted run's record for each batch, and `weights` are those of the
restart at its first batch. For each parameter, they hold its sum and then a few of its values.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence
from functools import lru_cache

from ...records.training import StepRecord, Weights
from ..thresholds import FITTING_VALUES, NEAR_BY_PATH, NEAR_BY_SIZE


def matches(moments: Sequence[StepRecord], weights: Weights) -> list[int]:
    """Returns the positions whose weights fit best, or none if even those fit badly.

    Values that have left their initial state count first, so a part of the model that was not restored does no harm.
    """
    start = moments[0].weights
    values = [(name, index, value) for name, row in weights.items() for index, value in enumerate(row)]
    moved = []
    for name, index, value in values:
        if index and name in start and not _fits(start, name, index, value):  # index 0 is the sum
            moved.append((name, index, value))
    scores = [(_count_fits(moment.weights, moved), _count_fits(moment.weights, values)) for moment in moments]
    best = max(scores)
    fitting_moved, fitting_values = best
    if not fitting_values or fitting_moved < FITTING_VALUES * len(moved):
        return []
    return [position for position, score in enumerate(scores) if score == best]


def is_near(moments: Sequence[StepRecord], position: int, weights: Weights) -> bool:
    """True if the weights are close to those at `position`.

    An average over the steps so far is close enough, and a new random initialisation is not.
    """
    start: list[float] = []
    then: list[float] = []
    now: list[float] = []
    for name, row in weights.items():
        start_row = moments[0].weights.get(name, ())
        then_row = moments[position].weights.get(name, ())
        if len(start_row) == len(then_row) == len(row):
            start.extend(start_row[1:])  # index 0 is the sum
            then.extend(then_row[1:])
            now.extend(row[1:])
    return math.dist(now, then) <= NEAR_BY_PATH * math.dist(start, then) + NEAR_BY_SIZE * math.hypot(*then)


def candidates(moments: Sequence[StepRecord], ties: list[int], written: Collection[int]) -> list[list[int]]:
    """For each optimizer step that the restart may have resumed after, returns where its data may go on.

    `ties` are the positions whose weights fit. `written` is when the checkpoint was written, if that is known.
    While gradients accumulate the weights do not change, so the job may take those batches again, or go on from
    where it saved.
    """
    counts_steps = moments[-1].optimizer_steps > 0
    ties_by_step: dict[int, list[int]] = {}
    for position in ties:
        step = moments[position].optimizer_steps if counts_steps else position
        ties_by_step.setdefault(step, []).append(position)
    choices = []
    for positions in ties_by_step.values():
        choices.append([at for at in reversed(positions) if at in written or at == positions[0]])
    return [positions for positions in choices if positions[0] in written] or choices


def _count_fits(weights: Weights, values: list[tuple[str, int, float]]) -> int:
    return sum(_fits(weights, name, index, value) for name, index, value in values)


def _fits(weights: Weights, name: str, at: int, value: float) -> bool:
    """True if `value` is the recorded one, exactly or after rounding. NaN fits NaN."""
    row = weights.get(name, ())
    return at < len(row) and (row[at] == value or value in _rounded(row[at]) or (value != value and row[at] != row[at]))


@lru_cache(1 << 16)
def _rounded(value: float) -> tuple[float, ...]:
    """Returns the value rounded to float32, bfloat16 and float16, in which weights may be saved."""
    if not abs(value) < 65504:  # the largest float16; NaN ends here too
        return ()
    float32 = struct.pack("f", value)
    (bits,) = struct.unpack("I", float32)
    # A bfloat16 is the upper half of a float32, rounded to the nearest with ties to even.
    bfloat16 = struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
    float16 = struct.pack("e", value)
    return *struct.unpack("ff", float32 + bfloat16), *struct.unpack("e", float16)
