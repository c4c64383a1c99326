"""Averaged weights, schedulers, loss scalers and early stopping must come back as they were."""

import math
from collections.abc import Collection, Iterator, Sequence

from ..records.results import StateSymptom
from ..records.state import Part, PartKind, Step
from .differences import Difference, describe_difference, digest, never_loaded
from .thresholds import SETTING

_SYMPTOMS: dict[PartKind, StateSymptom] = {"module": "weights", "scaler": "optimizer", "scores": "schedule"}
_FIXES = {"scaler": "save the scaler's state_dict, and load it"}


def differing(expected: Step, got: Step) -> Iterator[tuple[str, Part, Part, list[str]]]:
    """What is alive in both runs, with the names of the values that differ."""
    for key in [key for key in expected.parts if key in got.parts]:
        old, new = expected.parts[key], got.parts[key]
        # A best score starts as None, but a tensor that one run lacks is only built later.
        names = old.values.keys() if old.kind == "scores" else [name for name in old.values if name in new.values]
        if found := [name for name in names if digest(old.values[name]) != digest(new.values.get(name))]:
            yield key, old, new, found


def equal(expected: Step, got: Step) -> set[str]:
    return (expected.parts.keys() & got.parts.keys()) - {key for key, *_ in differing(expected, got)}


def as_loaded(reference: Sequence[Step], expected: Step, got: Step, sound: Collection[str]) -> Iterator[Difference]:
    """A module counts if it changes in the reference, and is no scratch copy that the job fills before each use."""
    for key, old, new, names in differing(expected, got):
        first = next(step.parts[key] for step in reference if key in step.parts)
        if old.kind == "module" and key not in sound and any(first.values.get(n) != old.values[n] for n in names):
            text = f"{new.name} is not restored: {len(names):,} of {len(old.values):,} tensors differ"
            yield Difference("weights", expected.position, text, evidence=never_loaded(new.never_loaded))
        elif old.kind in ("scaler", "scores"):
            text = describe_difference(f"`{names[0]}` of {new.name}", old.values[names[0]], new.values.get(names[0]))
            yield Difference(_SYMPTOMS[old.kind], expected.position, text, evidence=_FIXES.get(old.kind))


def in_forecasts(expected: Step, got: Step) -> Iterator[Difference]:
    """A counter that changes no rate is no loss."""
    for _, old, new, names in differing(expected, got):
        for ahead, rates in enumerate(zip(old.forecast, new.forecast, strict=False), 1):
            if not all(math.isclose(*pair, rel_tol=SETTING) for pair in zip(*rates, strict=False)):
                name = "last_epoch" if "last_epoch" in names else names[0]
                counter = describe_difference(f"`{name}` of {new.name}", old.values[name], new.values[name])
                text = f"{counter}, so {ahead:,} of its steps later the learning rate is {rates[1][0]:.7g}"
                yield Difference("schedule", expected.position, f"{text} and not {rates[0][0]:.7g}")
                break
