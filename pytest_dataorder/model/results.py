"""The verdict of one check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from .history import Cut, Fault
from .plan import Plan

Status = Literal["passed", "failed", "known", "skipped", "inconclusive"]
RunSymptom = Literal["crash", "hang", "unsaveable"]
ResumeSymptom = Literal[
    "values", "restarted", "wrong-epoch", "repeated", "skipped", "ended-early", "overran", "reshuffled"
]
RepeatSymptom = Literal["unseeded", "hash-seed", "save-disturbs"]
SharingSymptom = Literal["uneven", "diverged", "overlap", "missing"]
VarietySymptom = Literal["same-every-epoch", "seed-ignored", "cloned-rng", "shuffled"]
StateSymptom = Literal["weights", "schedule", "optimizer", "gradients", "saved"]
Symptom = Literal[
    RunSymptom,
    StateSymptom,
    ResumeSymptom,
    RepeatSymptom,
    SharingSymptom,
    VarietySymptom,
    "refused",
    "changed",
    "flaky",
    "not-resumed",
    "stale",
    "destroyed",
]
SYMPTOMS: tuple[Symptom, ...] = get_args(Symptom)
Relation = Literal["same", "values", "epoch", "earlier", "later", "foreign", "missing"]


class Span(NamedTuple):
    """Consecutive batches of a stream that stand in one relation to the reference."""

    start: int
    length: int
    relation: Relation
    source: int | None  # where the reference has the first of them


class Trace(NamedTuple):
    """One rank's stream laid over its reference, for the timeline and the plot."""

    rank: int
    epoch_sizes: tuple[int, ...]
    cut: int | None
    spans: tuple[Span, ...]


class Curve(NamedTuple):
    """One quantity of training, as (batch, value) in the reference and in a resumed run."""

    title: str
    cut: int
    reference: tuple[tuple[int, float], ...]
    resumed: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Result:
    status: Status
    headline: str = ""
    symptom: Symptom | None = None
    rank: int | None = None
    epoch: int | None = None
    step: int | None = None
    cut: Cut | None = None
    starts: tuple[int, ...] = field(default=(), repr=False)  # the batches before that cut, on each rank
    chain: tuple[Cut, ...] = ()  # all cuts of a failing scenario
    details: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    traces: tuple[Trace, ...] = ()
    curves: tuple[Curve, ...] = ()
    notes: tuple[str, ...] = ()  # what a pass did not show, or what looks odd and may be meant
    fault: Fault | None = field(default=None, repr=False)  # that ended a run before it could be judged
    plan: Plan | None = field(default=None, repr=False)  # of the run that was judged, if it is one run
    accepted_by: tuple[str, ...] = ()  # each epoch has the right samples, and these keys of `allow` grant the rest
    harmless: bool = False  # and that rest was shown to be random draws
    is_whole: bool = field(default=False, repr=False)  # the state was compared to the end, and not only as loaded
    is_blind: bool = field(default=False, repr=False)  # it might be another if the samples could be told apart
    summary: bool = False  # the headline covers several failures

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "inconclusive")

    @property
    def message(self) -> str:
        return "\n".join([self.headline, *self.details, *(f"cause  {cause}" for cause in self.causes)])

    def with_notes(self, *notes: str) -> Result:
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def with_details(self, *lines: str) -> Result:
        return replace(self, details=(*self.details, *lines))


def passed(headline: str = "", **more: Any) -> Result:
    return Result("passed", headline, **more)


def failed(symptom: Symptom | None, headline: str, *details: str, **more: Any) -> Result:
    return Result("failed", headline, symptom, details=details, **more)


def skipped(reason: str) -> Result:
    return Result("skipped", reason)


def inconclusive(reason: str, *details: str, **more: Any) -> Result:
    return Result("inconclusive", reason, details=details, **more)


def typical(failures: Sequence[Result]) -> Result:
    """The first with the commonest symptom. Near a start, one fault can look like another."""
    symptoms = Counter[str | None](result.symptom for result in failures if result.symptom)
    return max(failures, key=lambda result: symptoms[result.symptom])
