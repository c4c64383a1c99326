"""The checks that resume at chosen cuts: the four points, `twice` and `chain`."""

from __future__ import annotations

from dataclasses import replace

from ..checks import cuts
from ..checks.resume import differing_ranks
from ..history import Cut
from ..plan import Plan
from ..report import Result, inconclusive, skipped
from ..words import listed
from .trial import Leg, Reference, Trial


def point_plan(trial: Trial, reference: Reference, name: str) -> Plan | Result:
    offer = reference.points[name]
    return offer if isinstance(offer, Result) else trial.resuming(reference.plan, offer, _saves(trial, name))


def point(trial: Trial, reference: Reference, name: str) -> Leg:
    start, offer = trial.start(reference.plan), reference.points[name]
    if isinstance(offer, Result):
        return replace(start, result=offer)
    return trial.resume(start, offer, cuts.cut_of(reference.history.streams[0], offer), _saves(trial, name))


def twice_plan(trial: Trial, reference: Reference) -> Plan | Result | None:
    """The second resume, if the first has plainly passed."""
    first = point_plan(trial, reference, "mid-epoch-0")
    if isinstance(first, Result) or not first.origin or (history := trial.runner.run(first)).fault:
        return None
    return None if differing_ranks(reference.history, first.origin.positions, history) else trial.resuming(first, 1)


def twice(trial: Trial, reference: Reference) -> Result:
    first = point(trial, reference, "mid-epoch-0")
    if first.result.status != "passed" or not first.plan.origin:
        return skipped("mid-epoch-0 did not pass, so there is no sound run to save again")
    if first.unsaveable:
        return first.unsaveable
    stream = trial.runner.run(first.plan).streams[0]
    if not stream.offers:
        return inconclusive("the resumed run offered no checkpoint after a batch: call job.checkpoint there too")
    epoch, step = first.expected.streams[0].locate(first.plan.origin.positions[0] + stream.position_of(1) - 1)
    return trial.resume(first, 1, Cut(epoch, step + 1)).result


def chain(trial: Trial) -> Result:
    """Each cut ends a run, and the next run resumes from it."""
    stream, wanted = trial.scout.streams[0], trial.options.cuts
    offers = [offer for cut in wanted if (offer := cuts.offer_at(stream, cut)) is not None]
    if len(offers) < len(wanted):
        missed = next(cut for cut in wanted if cuts.offer_at(stream, cut) is None)
        sizes = listed(len(span) for span in stream.epochs)
        return inconclusive(f"no checkpoint with a batch after it is offered {missed}; the epochs have {sizes} batches")
    # A resumed run numbers its offers from its own first batch.
    numbers = [
        max(0, offer - (cuts.offers_at(stream, stream.position_of(before)).stop - 1))
        for before, offer in zip([0, *offers], offers, strict=False)
    ]
    leg = trial.start(trial.saving(numbers[:1]))
    for index, cut in enumerate(wanted):
        if not leg.result.ok:
            break
        leg = trial.resume(leg, numbers[index], cut, numbers[index + 1 : index + 2])
        if not leg.result.ok and index:
            note = f"this is resume {index + 1}; the earlier ones, {listed(wanted[:index])}, were right"
            return replace(leg.result, details=(*leg.result.details, note))
    return leg.result


def _saves(trial: Trial, name: str) -> list[int]:
    return [1] if name == "mid-epoch-0" and "twice" not in trial.options.skip else []
