"""Resuming one run from another, and judging whether it goes on as the reference does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..compare import cuts, resume, sanity
from ..model.history import Cut, History
from ..model.plan import Origin, Plan
from ..model.results import Result, inconclusive, passed
from ..model.words import listed
from .points import Point, offer_in_a_later_epoch
from .runs import Blocked
from .trial import Trial

_OTHER_SEED = 7919
_RESTART_SECONDS = 120  # and hardly more, since object stores refuse a clock that is far off


@dataclass(frozen=True)
class JudgedRun:
    """A run from which the job may be resumed."""

    plan: Plan
    expected: History  # what a resume from it has to continue
    result: Result
    unsaveable: Result | None = None


def uninterrupted(trial: Trial, plan: Plan) -> JudgedRun:
    return JudgedRun(plan, trial.finished(plan), passed())


def resume_plan(trial: Trial, origin: Plan, offer: int, saves: Iterable[int] = ()) -> Plan:
    streams = trial.runs.run(origin).streams
    if absent := [rank for rank, stream in enumerate(streams) if offer not in stream.facts.saved]:
        reason = f"rank {absent[0]} never reached the offer at which a checkpoint was due"
        advice = "every rank has to call job.checkpoint at the same points of its loop"
        raise Blocked(inconclusive(reason, advice, rank=absent[0]))
    positions = tuple(before + stream.position_of(offer) for before, stream in zip(origin.start, streams, strict=True))
    return later_plan(trial, origin, offer, positions, saves)


def later_plan(trial: Trial, origin: Plan, offer: int, positions: tuple[int, ...], saves: Iterable[int]) -> Plan:
    options = trial.options
    return trial.fresh(
        f"{origin.name}, then offer {offer}" if origin.origin else f"resumed from offer {offer}",
        seed=options.seed + (0 if options.reseed else _OTHER_SEED * (origin.resumes + 1)),
        restore_rng=options.restore_rng,
        other_hash_seed=True,
        saves=frozenset(saves),
        origin=Origin(origin, offer, positions),
        most_batches=origin.most_batches or most_batches_after(trial.runs.run(origin)),
        clock_ahead=_RESTART_SECONDS + 2 * min(origin.resumes, 10),
        probe=trial.probe,
        watch_state=origin.watch_state,
    )


def most_batches_after(reference: History) -> int:
    """Past which a run that should be like this one is stopped."""
    return 3 * max(map(len, reference.streams)) + 100


def resume_from(trial: Trial, earlier: JudgedRun, offer: int, cut: Cut, saves: Iterable[int] = ()) -> JudgedRun:
    if earlier.unsaveable:
        raise Blocked(earlier.unsaveable)
    plan, expected = resume_plan(trial, earlier.plan, offer, saves), earlier.expected
    if plan.start[0] >= len(expected.streams[0]):
        raise Blocked(inconclusive(f"no batch follows the cut {cut}: use more samples or epochs", cut=cut))
    judged = []
    for winner in _rivals(trial.runs.run(earlier.plan), offer):  # the worst winner counts
        assert plan.origin is not None
        judged.append(_judged(trial, replace(plan, origin=replace(plan.origin, winner=winner)), expected, cut))
        if not (result := judged[-1].result).ok:
            race = f"every rank writes the loader's state to one file, and here rank {winner} was the last to do so"
            return replace(judged[-1], result=result.with_details(race)) if winner else judged[-1]
    return judged[0]


def is_raced_for(history: History, offer: int) -> bool:
    return len(_rivals(history, offer)) > 1


def _rivals(history: History, offer: int) -> list[int]:
    """A rank for each content that a file of this checkpoint may end up with."""
    written = [stream.facts.written.get(offer, {}) for stream in history.streams]
    shared = sorted(set(written[0]).intersection(*written))
    firsts = {tuple(files[name] for name in shared): rank for rank, files in reversed(list(enumerate(written)))}
    return sorted(firsts.values())


def _judged(trial: Trial, plan: Plan, expected: History, cut: Cut) -> JudgedRun:
    history, unsaveable, when = trial.runs.run(plan), None, _when(plan, cut)
    if history.fault and history.fault.kind == "unsaveable":  # that is the next resume's failure, not this one's
        unsaveable = sanity.of_fault(history.fault, history, when, plan.start[0], expected.streams[0])
        history = trial.runs.run(plan := replace(plan, saves=frozenset()))
    result = resume.continues(expected, plan.start, history, trial.options.allow, when)
    if result.ok and plan.saves:
        expected = resume.spliced(expected, plan.start, history)
    return JudgedRun(plan, expected, replace(result, cut=cut, plan=plan), unsaveable)


def point_plan(trial: Trial, point: Point) -> Plan:
    return resume_plan(trial, trial.reference.plan, trial.reference.offer_for(point), _saves_after(trial, point))


def resume_at(trial: Trial, point: Point) -> JudgedRun:
    reference = trial.reference
    offer = reference.offer_for(point)
    cut = cuts.cut_of(reference.history.streams[0], offer)
    return resume_from(trial, uninterrupted(trial, reference.plan), offer, cut, _saves_after(trial, point))


def follow_chain(trial: Trial, chain: Sequence[Cut]) -> Result:
    """Each cut ends a run, and the next run resumes from it."""
    stream = trial.scout.streams[0]
    offers = [offer for cut in chain if (offer := cuts.offer_at(stream, cut)) is not None]
    if len(offers) < len(chain):
        missed = next(cut for cut in chain if cuts.offer_at(stream, cut) is None)
        sizes = listed(len(span) for span in stream.epochs)
        return inconclusive(f"no checkpoint with a batch after it is offered {missed}; the epochs have {sizes} batches")
    numbers = [cuts.renumbered(stream, offer, before) for before, offer in zip([0, *offers], offers, strict=False)]
    run = uninterrupted(trial, trial.saving(numbers[:1]))
    for index, cut in enumerate(chain):
        try:
            run = resume_from(trial, run, numbers[index], cut, numbers[index + 1 : index + 2])
            result = run.result
        except Blocked as blocked:
            result = blocked.result
        if not result.ok:
            earlier = f"this is resume {index + 1}; the earlier ones, {listed(chain[:index])}, were right"
            return result.with_details(earlier) if index else result
    return run.result


def look_one_epoch_further(trial: Trial, result: Result) -> Result:
    """An order that the reference never had may be that of the epoch after its last."""
    plan = result.plan
    if result.symptom != "reshuffled" or plan is None or result.cut is None:
        return result
    expected = trial.runs.run(plan.first)
    if len(expected.streams[0].epochs) < 2:
        return result
    longer = trial.runs.run(replace(plan.first, epochs=plan.epochs + 1))
    pairs = zip(longer.streams, expected.streams, strict=True)
    if longer.fault or any(list(long.keys[: len(short)]) != list(short.keys) for long, short in pairs):
        return result
    when = _when(plan, result.cut)
    named = resume.continues(expected, plan.start, trial.runs.run(plan), trial.options.allow, when, longer)
    return replace(result, symptom=named.symptom, headline=named.headline) if named.symptom == "wrong-epoch" else result


def _saves_after(trial: Trial, point: Point) -> list[int]:
    """The runs that `twice` resumes from save whether or not that is selected, so that any one check replays."""
    if "twice" in trial.options.skip or point in (Point.LAST_BATCH, Point.EPOCH_END):
        return []
    if point is Point.MID_EPOCH_0:
        return [1]
    stream, offer = trial.reference.history.streams[0], trial.reference.offer_for(point)
    later = offer_in_a_later_epoch(stream, offer)
    return [cuts.renumbered(stream, later, offer)] if later else []


def _when(plan: Plan, cut: Cut) -> str:
    return f"after resuming {'again ' * (plan.resumes > 1)}{cut}"
