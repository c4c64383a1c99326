"""The `sweep` check: resume from every offer."""

from __future__ import annotations

from dataclasses import replace

from ..checks import cuts, resume
from ..history import Cut, Stream
from ..plan import Plan
from ..report import Result, inconclusive, passed
from ..words import count, listed, numbered
from .trial import Reference, Trial


def sweep(trial: Trial, reference: Reference) -> Result:
    stream = reference.history.streams[0]
    offers = cuts.every_offer(stream)
    chosen = cuts.boundaries_first(stream, offers, trial.options.max_cuts)
    if not chosen:
        return inconclusive("no checkpoint is offered that has a batch after it")
    scope = count(len(chosen), "cut")
    if len(chosen) < len(offers):
        scope += f", sampled from {len(offers):,} with the boundaries first (max_cuts={trial.options.max_cuts})"

    failures: dict[Cut, Result] = {}
    for offer in _suspects(trial, chosen):
        # With a reference that saves only here: another save may have disturbed the stream.
        leg, cut = trial.start(trial.saving([offer])), cuts.cut_of(stream, offer)
        result = trial.resume(leg, offer, cut).result if leg.result.ok else replace(leg.result, cut=cut)
        if not result.ok:
            failures[cut] = result
            if result.symptom == "hang":
                scope += ", as far as the first hang"
                break
    if not failures:
        return passed(scope)
    first = next((result for result in failures.values() if result.status == "failed"), None)
    if first is None:
        return next(iter(failures.values()))
    tried = [cuts.cut_of(stream, offer) for offer in chosen]
    details = (f"{len(failures):,} of {scope}; the first:", first.headline, *first.details)
    return replace(first, headline=f"resuming fails from {in_ranges(stream, tried, set(failures))}", details=details)


def _suspects(trial: Trial, offers: list[int]) -> list[int]:
    """One reference serves all cuts but the one before the first batch, where saving often starts the loader early."""
    shared = trial.saving(offer for offer in offers if offer)
    history = trial.runner.run(shared)
    if history.fault:
        return offers
    plans = {offer: plan for offer in offers if offer and isinstance(plan := trial.resuming(shared, offer), Plan)}
    trial.runner.run_all(plans.values())

    def continues(plan: Plan) -> bool:
        assert plan.origin is not None
        return resume.continues(history, plan.origin.positions, trial.runner.run(plan), trial.options.allow, "").ok

    return [offer for offer in offers if offer not in plans or not continues(plans[offer])]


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
        if len(alike := [cut for cut in inside if cut.step == step]) > 1 and failing.issuperset(alike)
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
