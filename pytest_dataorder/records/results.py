"""The verdict of one check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from .history import Cut, Fault
from .plan import Plan
from .warnings import CheckWarning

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
class Evidence:
    """How much a check compared, over all its runs and ranks. A check that compared nothing cannot pass."""

    restarts: int = 0
    batches: int = 0
    samples: int = 0  # that were told apart one by one. Batches that are equal as a whole need none of that
    tensors: int = 0  # of the training state

    def __add__(self, other: Evidence) -> Evidence:
        return Evidence(
            self.restarts + other.restarts,
            self.batches + other.batches,
            self.samples + other.samples,
            self.tensors + other.tensors,
        )


def total_evidence(results: Iterable[Result]) -> Evidence:
    return sum((result.evidence for result in results), Evidence())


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
    warnings: tuple[CheckWarning, ...] = ()
    evidence: Evidence = Evidence()
    fault: Fault | None = field(default=None, repr=False)  # that ended a run before it could be judged
    plan: Plan | None = field(default=None, repr=False)  # of the run that was judged, if it is one run
    accepted_by: tuple[str, ...] = ()  # each epoch has the right samples, and these keys of `allow` grant the rest
    harmless: bool = False  # and that rest was shown to be random draws
    is_whole: bool = field(default=False, repr=False)  # the state was compared to the end, and not only as loaded
    samples_unidentified: bool = field(
        default=False, repr=False
    )  # it might be another if the samples could be told apart
    hides_the_difference: bool = field(default=False, repr=False)  # the values that it shows of a batch are equal
    summary: bool = False  # the headline covers several failures

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "inconclusive")

    @property
    def message(self) -> str:
        return "\n".join([self.headline, *self.details, *(f"cause  {cause}" for cause in self.causes)])

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(warning.text for warning in self.warnings)

    def with_warnings(self, *warnings: CheckWarning) -> Result:
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))

    def with_evidence(self, evidence: Evidence) -> Result:
        """Adds to the evidence that it has."""
        return replace(self, evidence=self.evidence + evidence)

    def drawing_on(self, *results: Result) -> Result:
        """Adds the warnings and the evidence of the results that this one sums up."""
        summary = self
        for result in results:
            summary = summary.with_warnings(*result.warnings).with_evidence(result.evidence)
        return summary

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
