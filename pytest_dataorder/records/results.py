"""The verdict of one check.

The checks make a `Result` with `passed`, `failed`, `skipped` or `inconclusive`. The engine adds causes to it, and
report/ renders it. The *reference* is the uninterrupted run.

Its texts are clauses, of which a report makes sentences. A line that begins with a space is shown as it is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from .history import Cut, RunError
from .plan import Plan
from .symptoms import WORDINGS, RunSymptom, Symptom
from .warnings import CheckWarning
from .words import count

Status = Literal["passed", "failed", "known", "skipped", "inconclusive"]
# How a batch relates to the reference's batch at the same position:
#   "same"              it is equal
#   "values"            it has the same samples, with other values
#   "epoch"             the reference has it at the same step of another epoch
#   "earlier", "later"  the reference has it at another position
#   "foreign"           the reference does not have it at all
#   "missing"           the run ended before this position
Relation = Literal["same", "values", "epoch", "earlier", "later", "foreign", "missing"]


class Span(NamedTuple):
    """Consecutive batches of a run that all have the same relation to the reference."""

    start: int  # the position of the first batch
    length: int
    relation: Relation
    source: int | None  # the position at which the reference has the first batch, if it does


class Trace(NamedTuple):
    """How one rank's batches line up with the reference's, for the timeline and the plot."""

    rank: int
    epoch_sizes: tuple[int, ...]  # the number of batches in each epoch of the reference
    cut: int | None  # the position of the checkpoint, if the run resumed from one
    spans: tuple[Span, ...]


class Curve(NamedTuple):
    """One quantity of training, as (batch, value) in the reference and in a resumed run."""

    title: str
    cut: int  # the position of the checkpoint
    reference: tuple[tuple[int, float], ...]
    resumed: tuple[tuple[int, float], ...]


class Loss(NamedTuple):
    """How much data a restart skipped, or trained on twice, over all ranks."""

    lost: int
    repeated: int
    unit: str  # "sample", "token" or "batch"

    @property
    def summary(self) -> str:
        """Such as "40 samples repeated". It is empty if both numbers are 0."""
        amounts = {"skipped": self.lost, "repeated": self.repeated}
        return ", ".join(f"{count(amount, self.unit)} {what}" for what, amount in amounts.items() if amount)

    def in_words(self, how_often: str = "twice") -> str:
        """Such as "8 samples were trained on twice, and 1 sample was skipped"."""
        amounts = {f"trained on {how_often}": self.repeated, "skipped": self.lost}
        parts = []
        for what, amount in amounts.items():
            if amount:
                parts.append(f"{count(amount, self.unit)} {'was' if amount == 1 else 'were'} {what}")
        return ", and ".join(parts) or f"no {self.unit} was skipped or trained on twice"


class Cause(NamedTuple):
    """What an experiment has shown about a failure, and what the user can do about that."""

    text: str
    fix: str = ""


class Reread(NamedTuple):
    """How many batches rank 0 of one restart read and threw away, to get to its position."""

    batches: int
    position: int  # the number of batches before the checkpoint
    step: int  # how many of those are in the epoch that the restart goes on with


@dataclass(frozen=True)
class Evidence:
    """How much a check compared, over all its runs and ranks. A check that compared nothing cannot pass."""

    restarts: int = 0
    batches: int = 0
    samples: int = 0  # those identified one by one, which is not needed for batches that are equal as a whole
    tensors: int = 0  # of the training state
    reread: int = 0  # batches that restarts read and threw away, to get to their position

    def __add__(self, other: Evidence) -> Evidence:
        return Evidence(
            self.restarts + other.restarts,
            self.batches + other.batches,
            self.samples + other.samples,
            self.tensors + other.tensors,
            self.reread + other.reread,
        )


def total_evidence(results: Iterable[Result]) -> Evidence:
    return sum((result.evidence for result in results), Evidence())


def all_rereads(results: Iterable[Result]) -> frozenset[Reread]:
    return frozenset(reread for result in results for reread in result.rereads)


@dataclass(frozen=True)
class Result:
    """What one check found, with all that a report needs to show it."""

    status: Status
    headline: str = ""
    symptom: Symptom | None = None
    rank: int | None = None  # `rank`, `epoch` and `step` say where the failure shows
    epoch: int | None = None
    step: int | None = None
    cut: Cut | None = None  # the step at which the checkpoint was saved
    starts: tuple[int, ...] = field(default=(), repr=False)  # for each rank: the batches before that checkpoint
    chain: tuple[Cut, ...] = ()  # the steps of all checkpoints in a scenario that failed in a search
    extent: str = ""  # continues the failure's title, such as "from 3 of 8 checkpoints"
    first_difference: tuple[str, ...] = ()  # a line that says where the first wrong batch is, and then its values
    details: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()  # what experiments showed to cause the failure
    advice: tuple[str, ...] = ()  # what to do, if we know better than the symptom's usual fix
    loss: Loss | None = None
    traces: tuple[Trace, ...] = ()
    curves: tuple[Curve, ...] = ()
    warnings: tuple[CheckWarning, ...] = ()
    evidence: Evidence = Evidence()
    rereads: frozenset[Reread] = field(default=frozenset(), repr=False)  # of the restarts that passed
    fault: RunError | None = field(default=None, repr=False)  # what ended a run before it could be judged
    plan: Plan | None = field(default=None, repr=False)  # the plan of the run that was judged, if it is a single run
    # Set if each epoch has the right samples. These keys of `allow` would accept the difference that remains.
    accepted_by: tuple[str, ...] = ()
    harmless: bool = False  # that remaining difference was shown to come from random numbers alone
    # The samples could not be identified. The verdict might be different if they could.
    samples_unidentified: bool = field(default=False, repr=False)
    # The batches differ, but the first few values, which the message shows, are equal.
    hides_the_difference: bool = field(default=False, repr=False)
    stands_alone: bool = False  # it is about a kill or a signal, so it differs from failures with the same symptom
    damage: int = field(default=0, repr=False)  # the samples that a restart lost or repeated, as far as that is known

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "inconclusive")

    @property
    def fixes(self) -> tuple[str, ...]:
        if self.advice or self.symptom is None or not WORDINGS[self.symptom].usual_fix:
            return self.advice
        return (WORDINGS[self.symptom].usual_fix,)

    @property
    def message(self) -> str:
        causes = [f"cause: {cause}" for cause in self.causes]
        fixes = [f"fix: {fix}" for fix in self.fixes]
        return "\n".join([self.headline, *self.first_difference, *self.details, *causes, *fixes])

    @property
    def notes(self) -> tuple[str, ...]:
        """The texts of the warnings."""
        return tuple(warning.text for warning in self.warnings)

    def with_warnings(self, *warnings: CheckWarning) -> Result:
        """Returns a copy with these warnings added, without duplicates."""
        return replace(self, warnings=tuple(dict.fromkeys((*self.warnings, *warnings))))

    def with_evidence(self, evidence: Evidence) -> Result:
        """Returns a copy with this evidence added to its own."""
        return replace(self, evidence=self.evidence + evidence)

    def drawing_on(self, *results: Result) -> Result:
        """Returns a copy that also has the warnings, the evidence and the rereads of the results that it sums up."""
        summary = self
        for result in results:
            summary = summary.with_warnings(*result.warnings).with_evidence(result.evidence)
        return replace(summary, rereads=self.rereads | all_rereads(results))

    def with_details(self, *lines: str) -> Result:
        return replace(self, details=(*self.details, *lines))

    def with_fix(self, *fixes: str) -> Result:
        return replace(self, advice=(*self.advice, *filter(None, fixes)))


def passed(headline: str = "", **more: Any) -> Result:
    return Result("passed", headline, **more)


def failed(symptom: Symptom | None, headline: str, *details: str, fix: str = "", **more: Any) -> Result:
    return Result("failed", headline, symptom, details=details, **more).with_fix(fix)


def skipped(reason: str) -> Result:
    return Result("skipped", reason)


def inconclusive(reason: str, *details: str, fix: str = "", **more: Any) -> Result:
    return Result("inconclusive", reason, details=details, **more).with_fix(fix)


def typical(failures: Sequence[Result]) -> Result:
    """Returns the first failure with the most common symptom.

    Near a start, one bug can look like another, so the very first failure may mislead.
    """
    symptoms = Counter[str | None](result.symptom for result in failures if result.symptom)
    return max(failures, key=lambda result: symptoms[result.symptom])


def severity(result: Result) -> tuple[bool, bool, bool, bool, int]:
    """Sort key: the worse a result is, the greater its key.

    From worst to best, these are a run that broke off, wrong samples by their number, the right samples in another
    order or with other values, no verdict, and a pass.
    """
    has_broken_off = result.symptom in get_args(RunSymptom)
    return not result.ok, result.status == "failed", has_broken_off, not result.accepted_by, result.damage


def worst(failures: Sequence[Result]) -> Result:
    """Picks the failure to report: the worst one, or a typical one among those that are equally bad.

    A user who accepts that failure, with `allow` or `known`, should not then meet a worse one.
    """
    *kind, damage = max(map(severity, failures))
    # One bug can look like another near an end of the run, and cost a few more samples there. So a symptom wins by
    # its damage only if that is more than twice the others'.
    about_as_bad = [failure for failure in failures if severity(failure) >= (*kind, (damage + 1) // 2)]
    symptom = typical(about_as_bad).symptom
    return max((failure for failure in about_as_bad if failure.symptom == symptom), key=severity)
