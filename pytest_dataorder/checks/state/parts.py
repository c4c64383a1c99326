"""Compares the objects that have state beside the trained model and its optimizers.

These parts are averaged (EMA) weights, schedulers, loss scalers and early stopping. `steps.py` calls this module with a
step of the uninterrupted run (the reference) as `expected`, and the restart's matching step as `got`.
"""

import math
from collections.abc import Collection, Iterator, Sequence

from ...records.results import StateSymptom
from ...records.state import Part, PartKind, Step
from ..thresholds import SETTING
from .differences import Difference, describe_difference, digest, never_loaded

_SYMPTOMS: dict[PartKind, StateSymptom] = {"module": "weights", "scaler": "optimizer", "scores": "schedule"}
_FIXES = {"scaler": "save the scaler's state_dict, and load it"}


def differing(expected: Step, got: Step) -> Iterator[tuple[str, Part, Part, list[str]]]:
    """Yields each part that both runs have and that differs: its key, both versions, and the values' names."""
    for key in expected.parts:
        if key not in got.parts:
            continue
        old, new = expected.parts[key], got.parts[key]
        # A missing score is a difference, since a best score starts as None. A missing tensor is only built later.
        names = old.values.keys() if old.kind == "scores" else [name for name in old.values if name in new.values]
        changed = [name for name in names if digest(old.values[name]) != digest(new.values.get(name))]
        if changed:
            yield key, old, new, changed


def equal(expected: Step, got: Step) -> set[str]:
    """Returns the keys of the parts that are equal in both runs."""
    return (expected.parts.keys() & got.parts.keys()) - {key for key, *_ in differing(expected, got)}


def as_loaded(reference: Sequence[Step], expected: Step, got: Step, sound: Collection[str]) -> Iterator[Difference]:
    """Yields the modules, loss scalers and scores that were not restored, as seen at the restart's first step.

    A module counts only if it changes during the reference, and its key is not in `sound`. That holds the parts known
    to be correct, such as a scratch copy that the job fills before each use.
    """
    for key, old, new, names in differing(expected, got):
        first = next(step.parts[key] for step in reference if key in step.parts)
        if old.kind == "module" and key not in sound and _has_changed(first, old, names):
            text = f"{new.name} is not restored: {len(names):,} of {len(old.values):,} tensors differ"
            yield Difference("weights", expected.position, text, evidence=never_loaded(new.never_loaded))
        elif old.kind in ("scaler", "scores"):
            text = describe_difference(f"`{names[0]}` of {new.name}", old.values[names[0]], new.values.get(names[0]))
            yield Difference(_SYMPTOMS[old.kind], expected.position, text, evidence=_FIXES.get(old.kind))


def _has_changed(earlier: Part, later: Part, names: list[str]) -> bool:
    return any(earlier.values.get(name) != later.values[name] for name in names)


def in_forecasts(expected: Step, got: Step) -> Iterator[Difference]:
    """Yields the schedulers whose future learning rates differ. A wrong counter that changes no rate is harmless."""
    for _, old, new, names in differing(expected, got):
        for ahead, (old_rates, new_rates) in enumerate(zip(old.forecast, new.forecast, strict=False), 1):
            if not all(math.isclose(*pair, rel_tol=SETTING) for pair in zip(old_rates, new_rates, strict=False)):
                name = "last_epoch" if "last_epoch" in names else names[0]
                counter = describe_difference(f"`{name}` of {new.name}", old.values[name], new.values[name])
                text = f"{counter}, so {ahead:,} of its steps later the learning rate is {new_rates[0]:.7g}"
                yield Difference("schedule", expected.position, f"{text} and not {old_rates[0]:.7g}")
                break
