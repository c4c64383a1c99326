"""One way in which the training state of a restart is not the reference's, and the words for it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..records.results import StateSymptom
from ..records.state import Sketch


class Difference(NamedTuple):
    symptom: StateSymptom
    position: int  # in the reference
    text: str
    setting: tuple[int, str] = (0, "lr")
    evidence: str | None = None


def digest(sketch: Sketch | None) -> int | None:
    return sketch and sketch.digest


def relative_error(pairs: Iterable[tuple[Sketch | None, Sketch | None]]) -> float:
    """Of all together, since a tensor may be nothing but rounding."""
    both = [(old.values, new.values) for old, new in pairs if old and new and len(old.values) == len(new.values)]
    old, new = ([value for pair in both for value in pair[side]] for side in (0, 1))
    return math.dist(old, new) / (math.hypot(*old) or 1)


def never_loaded(place: str | None) -> str | None:
    return place and f"the restart never called load_state_dict on what it made at {place}"


def describe_difference(what: str, old: Sketch | None, new: Sketch | None) -> str:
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
