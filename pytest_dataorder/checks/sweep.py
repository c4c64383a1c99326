"""A resume from every offer must continue the reference."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from ..compare import cuts, resume
from ..model.history import Cut, Stream
from ..model.parsers import number, option
from ..model.plan import Plan
from ..model.results import Result, inconclusive, passed, typical
from ..model.words import count, listed, numbered
from ..planning.checkpoint_restarts import from_checkpoints, life_of
from ..planning.resuming import (
    follow_chain,
    is_raced_for,
    look_one_epoch_further,
    resume_from,
    resume_plan,
    uninterrupted,
)
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from .base import Check, RestartCheck

_MOST_CUTS = 200


@dataclass(frozen=True)
class Sweep(Check):
    name = "sweep"
    default_for_scripts = announces_pass = True
    needs = Needs(offers=True)

    max_cuts: int | None = option(None, number(1, 100_000))

    def for_scripts(self) -> Check:
        return _OfScript(self.max_cuts or 0)

    def judge(self, trial: Trial) -> Result:
        stream = trial.reference.history.streams[0]
        offers = cuts.every_offer(stream)
        chosen = cuts.boundaries_first(stream, offers, self.max_cuts or _MOST_CUTS)
        if not chosen:
            return inconclusive("no checkpoint is offered that has a batch after it")
        scope = count(len(chosen), "cut")
        if len(chosen) < len(offers):
            scope += f", sampled from {len(offers):,} with the boundaries first (max_cuts={len(chosen)})"

        failures: dict[Cut, Result] = {}
        suspects = _suspects(trial, chosen)
        for offer in suspects:
            cut = cuts.cut_of(stream, offer)
            if not (result := _with_one_save(trial, offer, cut)).ok:
                failures[cut] = result
                if result.symptom == "hang":
                    scope += ", as far as the first hang"
                    break
        if not failures:
            return _despite(trial, [result for result in suspects.values() if result], passed(scope))
        first = next((result for result in failures.values() if result.status == "failed"), None)
        if first is None:
            return next(iter(failures.values()))
        tried = [cuts.cut_of(stream, offer) for offer in chosen]
        return _summary(look_one_epoch_further(trial, first), stream, tried, set(failures), scope)

    def for_experiments(self, failure: Result) -> Check | None:
        return _OneCut(failure.cut) if failure.cut else None


@dataclass(frozen=True)
class _OneCut(Check):
    name = Sweep.name
    needs = Sweep.needs

    cut: Cut

    def judge(self, trial: Trial) -> Result:
        return follow_chain(trial, [self.cut])


class _OfScript(RestartCheck):
    """A restart from each distinct checkpoint."""

    name = Sweep.name

    def judge(self, trial: Trial) -> Result:
        life, stream, restarts = life_of(trial), trial.reference.history.streams[0], from_checkpoints(trial)
        judged = [each for each in restarts if each.result.status != "inconclusive" or each.result.fault]
        if len(judged) < len(restarts) / 2 and all(each.result.ok for each in judged):
            return next(each.result for each in restarts if not each.result.ok)
        tried = list(dict.fromkeys(each.cut for each in judged))
        scope = count(len(tried), "checkpoint")
        if (changes := len(life.files.changes(len(stream)))) > len(life.plan.saves):
            scope += f", spread over the {changes:,} times that the folder changed"
        if len(judged) < len(restarts):
            scope += f"; {len(restarts) - len(judged)} more could not be placed"
        failures = [each.result for each in judged if not each.result.ok]
        if not failures:
            middle = judged[len(judged) // 2]
            notes = (note for each in judged for note in each.result.notes)
            return passed(scope, plan=middle.plan, cut=middle.cut).with_notes(*notes)
        first = typical(failures)
        if first.status != "failed":
            return first
        return _summary(first, stream, tried, {result.cut for result in failures if result.cut}, scope)


def _summary(first: Result, stream: Stream, tried: list[Cut], failing: set[Cut], scope: str) -> Result:
    which = "the first" if first.cut == min(failing, key=tried.index) else "a typical one"
    details = (f"{len(failing):,} of {scope}; {which}:", first.headline, *first.details)
    headline = f"resuming fails from {in_ranges(stream, tried, failing)}"
    return replace(first, headline=headline, details=details, summary=True)


def _suspects(trial: Trial, offers: list[int]) -> dict[int, Result | None]:
    """The offers that did not pass from a reference that saves at all of them, each with its failure if it was tried.

    The one before the first batch is not, since saving there often starts the loader early.
    """
    shared = trial.saving(offer for offer in offers if offer)
    history = trial.runs.run(shared)
    if history.fault:
        return dict.fromkeys(offers)
    plans = {}
    for offer in [offer for offer in offers if offer and not is_raced_for(history, offer)]:
        with suppress(Blocked):
            plans[offer] = resume_plan(trial, shared, offer)
    trial.runs.run_all(plans.values())
    results = {offer: _continues(trial, plan, cuts.cut_of(history.streams[0], offer)) for offer, plan in plans.items()}
    return {offer: results.get(offer) for offer in offers if offer not in results or not results[offer].ok}


def _despite(trial: Trial, seen: list[Result], result: Result) -> Result:
    """A cut that failed only from the shared reference has to do so again, or else it comes and goes."""
    for failure in seen:
        assert failure.plan is not None and failure.cut is not None
        if _continues(trial, replace(failure.plan, attempt=1), failure.cut).ok:
            return failure
    note = f"{count(len(seen), 'cut')} failed only after the job had saved at every offer, so saving may disturb it"
    return result.with_notes(note) if seen else result


def _continues(trial: Trial, plan: Plan, cut: Cut) -> Result:
    reference, resumed = trial.runs.run(plan.first), trial.runs.run(plan)
    result = resume.continues(reference, plan.start, resumed, trial.options.allow, f"after resuming {cut}")
    return replace(result, cut=cut, plan=plan)


def _with_one_save(trial: Trial, offer: int, cut: Cut) -> Result:
    """From a reference that saves only here: another save may have disturbed the stream."""
    try:
        return resume_from(trial, uninterrupted(trial, trial.saving([offer])), offer, cut).result
    except Blocked as blocked:
        return replace(blocked.result, cut=cut)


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
