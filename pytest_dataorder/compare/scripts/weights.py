"""Finds the step that left a restart's weights as they are."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence
from functools import lru_cache

from ...records.training import StepRecord, Weights
from ..thresholds import FITTING_VALUES, NEAR_BY_PATH, NEAR_BY_SIZE


def matches(moments: Sequence[StepRecord], weights: Weights) -> list[int]:
    """The positions whose weights fit best. A part of the model that was not restored does not count."""
    start = moments[0].weights
    values = [(name, at, value) for name, row in weights.items() for at, value in enumerate(row)]
    moved = [each for each in values if each[1] and each[0] in start and not _fits(start, *each)]
    scores = [
        tuple(sum(_fits(moment.weights, *each) for each in some) for some in (moved, values)) for moment in moments
    ]
    best = max(scores)
    if not best[1] or best[0] < FITTING_VALUES * len(moved):
        return []
    return [position for position, score in enumerate(scores) if score == best]


def is_near(moments: Sequence[StepRecord], position: int, weights: Weights) -> bool:
    """As an average of the steps so far would be, and a new random start is not."""
    rows = [(moments[0].weights.get(name), moments[position].weights.get(name), row) for name, row in weights.items()]
    alike = [each for each in rows if len({len(row or ()) for row in each}) == 1]
    start, then, now = ([value for each in alike for value in (each[at] or ())[1:]] for at in range(3))
    return math.dist(now, then) <= NEAR_BY_PATH * math.dist(start, then) + NEAR_BY_SIZE * math.hypot(*then)


def candidates(moments: Sequence[StepRecord], ties: list[int], written: Collection[int]) -> list[list[int]]:
    """For each optimizer step that the restart may stand after, the positions from which its data may go on.

    `written` is when the checkpoint was written, if that is known. While gradients accumulate the weights stand
    still: then the job may take those batches again, or go on where it saved.
    """
    counts_steps = moments[-1].optimizer_steps > 0
    steps: dict[int, list[int]] = {}
    for position in ties:
        steps.setdefault(moments[position].optimizer_steps if counts_steps else position, []).append(position)
    found = [[at for at in reversed(same) if at in written or at == same[0]] for same in steps.values()]
    return [same for same in found if same[0] in written] or found


def _fits(weights: Weights, name: str, at: int, value: float) -> bool:
    row = weights.get(name, ())
    return at < len(row) and (row[at] == value or value in _rounded(row[at]) or (value != value and row[at] != row[at]))


@lru_cache(1 << 16)
def _rounded(value: float) -> tuple[float, ...]:
    """As float32, bfloat16 and float16, in which weights may be saved."""
    if not abs(value) < 65504:
        return ()
    (bits,) = struct.unpack("I", single := struct.pack("f", value))
    brain = struct.pack("I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
    return *struct.unpack("ff", single + brain), *struct.unpack("e", struct.pack("e", value))
