"""Measures and describes how a restart's training state differs from that of the uninterrupted run (the reference).

`steps.py`, `parts.py` and `saves.py` share these helpers. They work on a `Sketch`, which is a tensor's digest and a few
of its values.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ...records.results import StateSymptom
from ...records.state import Sketch


class Difference(NamedTuple):
    """One difference in the training state, which `steps.py` turns into a failure."""

    symptom: StateSymptom
    position: int  # in the reference
    text: str
    setting: tuple[int, str] = (0, "lr")  # the parameter group and the setting to plot
    evidence: str | None = None  # replaces the usual advice for the symptom


def digest(sketch: Sketch | None) -> int | None:
    return sketch and sketch.digest


def relative_error(pairs: Iterable[tuple[Sketch | None, Sketch | None]]) -> float:
    """Returns the relative error of all tensors together, since a single tensor may hold nothing but rounding."""
    old_values: list[float] = []
    new_values: list[float] = []
    for old, new in pairs:
        if old and new and len(old.values) == len(new.values):
            old_values.extend(old.values)
            new_values.extend(new.values)
    return math.dist(old_values, new_values) / (math.hypot(*old_values) or 1)


def never_loaded(place: str | None) -> str | None:
    """Says that the object built at the source line `place` was never restored. Returns None without a place."""
    return place and f"the restart never called load_state_dict on what it made at {place}"


def describe_difference(what: str, old: Sketch | None, new: Sketch | None) -> str:
    """Says how the tensor named `what` differs, by the recorded value that changed most."""
    if old is None or new is None:
        present = (new or old or Sketch(0, 0, ())).values
        value = f"{max(present, key=abs, default=0):.7g}"
        if old:
            return f"{what} is missing, and had a value of {value}"
        return f"{what} has a value of {value}, and was missing"
    pairs = [(was, now) for was, now in zip(old.values, new.values, strict=False) if was != now]
    if not pairs:
        return f"{what} differs in its type, or in a few of its {old.size:,} values"
    was, now = max(pairs, key=lambda pair: abs(pair[0] - pair[1]))
    if old.size == 1:
        return f"{what} is {now:.9g}, and was {was:.9g}"
    return f"a value of {what} is {now:.9g}, and was {was:.9g}"
