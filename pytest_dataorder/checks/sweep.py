"""The `sweep` check: a restart from every checkpoint must continue as the uninterrupted run does.

The job's source of checkpoints makes up to `max_cuts` restarts, in `Source.every`. This module sums up their failures
in one result.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..records.history import Cut, Stream
from ..records.parsers import Cli, number, option
from ..records.results import Result
from ..records.words import listed, numbered
from .base import Check
from .runs import source_of
from .runs.trial import Needs, Trial


@dataclass(frozen=True)
class Sweep(Check):
    name = "sweep"
    needs_whole_restarts = True
    default_for_scripts = announces_pass = judges_restarts = True

    max_cuts: int | None = option(
        None, number(1, 100_000), cli=Cli("N", "the most checkpoints to restart from (default: 24)")
    )

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(offers=True, copies=self.max_cuts or 0)

    def judge(self, trial: Trial) -> Result:
        tried, failures, otherwise = source_of(trial).every(self.max_cuts)
        if not failures:
            return otherwise
        first = failures[0]
        if first.status != "failed":
            return first
        failing = {result.cut for result in failures if result.cut}
        details = first.details
        if failing != set(tried):
            ranges = in_ranges(trial.reference.history.streams[0], list(tried), failing)
            details += (f"the checkpoints that fail are those from {ranges}",)
        accepted_by: set[str] = set()
        if all(result.accepted_by for result in failures):
            for result in failures:
                accepted_by.update(result.accepted_by)
        return replace(
            first,
            extent=f"from {len(failing):,} of {otherwise.headline}",
            details=details,
            accepted_by=tuple(sorted(accepted_by)),
            evidence=otherwise.evidence,
        )

    def for_experiments(self, failure: Result) -> Check | None:
        return _OneCut(failure.cut) if failure.cut else None


@dataclass(frozen=True)
class _OneCut(Check):
    """A sweep of a single checkpoint, which is all that an experiment has to rerun."""

    name = Sweep.name
    needs = Needs(offers=True)

    cut: Cut

    def judge(self, trial: Trial) -> Result:
        return source_of(trial).only_at(self.cut)


def in_ranges(stream: Stream, tried: list[Cut], failing: set[Cut]) -> str:
    """Describes the failing checkpoints in a few words, such as "steps 7 to 8 of every epoch"."""
    parts = []
    if (0, 0) in failing:
        parts.append("a save before the first batch")
    everywhere = _steps_failing_in_every_epoch(stream, tried, failing)
    if everywhere:
        parts.append(f"{numbered('step', sorted(everywhere))} of every epoch")
    for epoch in range(len(stream.epochs)):
        steps = {cut.step for cut in failing if cut.epoch == epoch and cut.step}
        if other_steps := sorted(steps - everywhere):
            parts.append(f"{numbered('step', other_steps)} of epoch {epoch}")
    ends = [cut.epoch - 1 for cut in tried if cut.epoch and not cut.step]
    if failed_ends := [epoch for epoch in ends if (epoch + 1, 0) in failing]:
        epochs = "every epoch" if failed_ends == ends and len(ends) > 1 else numbered("epoch", failed_ends)
        parts.append(f"the end of {epochs}")
    return listed(parts)


def _steps_failing_in_every_epoch(stream: Stream, tried: list[Cut], failing: set[Cut]) -> set[int]:
    """Returns the steps that were tried in several epochs, and in all but one at least, and failed each time."""
    steps = set()
    for step in {cut.step for cut in failing if cut.step}:
        tried_at_step = [cut for cut in tried if cut.step == step]
        if len(tried_at_step) > max(1, len(stream.epochs) - 2) and failing.issuperset(tried_at_step):
            steps.add(step)
    return steps
