"""A restart from every checkpoint must continue the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..planning.sources import source_of
from ..planning.trial import Needs, Trial
from ..records.history import Cut, Stream
from ..records.parsers import number, option
from ..records.plan import Plan
from ..records.results import Result
from ..records.words import listed, numbered
from .base import Check


@dataclass(frozen=True)
class Sweep(Check):
    name = "sweep"
    needs_whole_restarts = True
    default_for_scripts = announces_pass = judges_restarts = True

    max_cuts: int | None = option(None, number(1, 100_000))

    @property
    def needs(self) -> Needs:  # type: ignore[override]
        return Needs(offers=True, copies=self.max_cuts or 0)

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        yield [restart.plan for restart in source_of(trial).ahead()]

    def judge(self, trial: Trial) -> Result:
        tried, failures, otherwise = source_of(trial).every(self.max_cuts)
        if not failures:
            return otherwise
        if (first := failures[0]).status != "failed":
            return first
        failing = {result.cut for result in failures if result.cut}
        which = "the first" if first.cut == min(failing, key=tried.index) else "a typical one"
        details = (f"{len(failing):,} of {otherwise.headline}; {which}:", first.headline, *first.details)
        headline = f"resuming fails from {in_ranges(trial.reference.history.streams[0], list(tried), failing)}"
        accepted_by = sorted({name for result in failures for name in result.accepted_by})
        accepted_by = accepted_by if all(result.accepted_by for result in failures) else []
        return replace(
            first,
            headline=headline,
            details=details,
            summary=True,
            accepted_by=tuple(accepted_by),
            evidence=otherwise.evidence,
        )

    def for_experiments(self, failure: Result) -> Check | None:
        return _OneCut(failure.cut) if failure.cut else None


@dataclass(frozen=True)
class _OneCut(Check):
    name = Sweep.name
    needs = Needs(offers=True)

    cut: Cut

    def judge(self, trial: Trial) -> Result:
        return source_of(trial).only_at(self.cut)


def in_ranges(stream: Stream, tried: list[Cut], failing: set[Cut]) -> str:
    """Such as "steps 7 to 8 of every epoch"."""
    if failing == set(tried) and len(tried) > 1:
        return "every cut"
    parts = ["a save before the first batch"] if (0, 0) in failing else []
    steps = {cut.step for cut in failing if cut.step}
    inside = [cut for cut in tried if cut.step]
    everywhere = {
        step
        for step in steps
        if len(alike := [cut for cut in inside if cut.step == step]) > max(1, len(stream.epochs) - 2)
        and failing.issuperset(alike)
    }
    if everywhere:
        parts.append(f"{numbered('step', sorted(everywhere))} of every epoch")
    for epoch in range(len(stream.epochs)):
        if rest := sorted({cut.step for cut in failing if cut.epoch == epoch and cut.step} - everywhere):
            parts.append(f"{numbered('step', rest)} of epoch {epoch}")
    ends = [cut.epoch - 1 for cut in tried if cut.epoch and not cut.step]
    if failed_ends := [epoch for epoch in ends if (epoch + 1, 0) in failing]:
        parts.append(
            f"the end of {'every epoch' if failed_ends == ends and len(ends) > 1 else numbered('epoch', failed_ends)}"
        )
    return listed(parts)
