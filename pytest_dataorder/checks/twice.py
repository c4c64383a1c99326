"""A resumed run saves again, and a resume from that must continue the reference too."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..compare import cuts
from ..model.history import Cut, Stream
from ..model.plan import Plan
from ..model.results import Result, inconclusive, skipped
from ..planning.checkpoint_restarts import early_restarts, life_of, offers_of
from ..planning.points import Point
from ..planning.restart import Life, Restart
from ..planning.resuming import JudgedRun, point_plan, resume_at, resume_from, resume_plan
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from .base import Check, RestartCheck, ResumeCheck


class Twice(ResumeCheck):
    """One second save comes straight after the resume, and one in a later epoch than the resume."""

    name = "twice"
    default = default_for_scripts = True
    needs = Needs(offers=True, points=frozenset({Point.MID_EPOCH_0, Point.MID_EPOCH_N}))

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        firsts, seconds = [], []
        for point in _starts(trial):
            with suppress(Blocked):
                firsts.append(point_plan(trial, point))
        yield firsts
        for point in _starts(trial):
            with suppress(Blocked):
                first = _first_resume(trial, point)
                seconds += [resume_plan(trial, first.plan, offer) for offer in first.plan.saves]
        yield seconds

    def judge(self, trial: Trial) -> Result:
        soon, *later = (_resume_twice(trial, point) for point in _starts(trial))
        # If the first resume fails, its own check says so, and this one would only repeat it.
        if not later or not soon.ok or (soon.status == "skipped" and _is_offered(trial, Point.MID_EPOCH_0)):
            return soon
        (late,) = later
        if late.status == "inconclusive" and not late.fault:
            late = skipped(late.headline).with_notes(f"twice could not resume from a later epoch: {late.headline}")
        return (late if not late.ok or soon.status == "skipped" else soon).with_notes(*soon.notes, *late.notes)

    def avoid(self, stream: Stream, chain: list[Cut]) -> list[Cut]:
        return chain[:1]

    def for_scripts(self) -> Check:
        return _OfScript()


class _OfScript(RestartCheck):
    """A restart is stopped at its next checkpoint, and at one in a later epoch."""

    name = Twice.name

    def judge(self, trial: Trial) -> Result:
        life, results = life_of(trial), []
        earlies = early_restarts(trial)
        if "sweep" in trial.options.accounted_for and not all(each.result.ok for each in earlies):
            return skipped("sweep did not pass, so there is no sound run to save again")
        for early in earlies:
            first = replace(early, saves=_later_checkpoints(life, early.position)) if early.result.ok else early
            if not first.result.ok:
                return first.result.with_details("this is the first of the two restarts")
            later = first.continued()
            for offer in offers_of(trial, later):
                second = Restart(trial, later, offer)
                has_saved_again = any(write.position > later.start for write in second.files.values())
                if has_saved_again and second.result.status == "failed":
                    return second.result
                if second.result.ok and second.position > later.start:
                    results.append(second.result)
        if not results:
            return inconclusive(
                "no restart wrote a further checkpoint with a batch after it: shorten the script's save interval"
            )
        return results[0].with_notes(*(note for result in results for note in result.notes))


def _later_checkpoints(life: Life, start: int) -> frozenset[int]:
    """Where a restart will have saved again, counted from its own first batch."""
    stream = life.expected.streams[0]
    earliest = start + (1 if life.saves_in_step else 2)  # a save in the background shows a batch late
    later = [at for at in life.files.changes(len(stream)) if at >= earliest]
    epoch = stream.epochs[min(stream.locate(start)[0] + 1, len(stream.epochs) - 1)]
    middle = (max(epoch.start, start) + epoch.stop) // 2
    return frozenset(at - start for at in (*later[:1], *sorted(later, key=lambda at: abs(at - middle))[:1]))


def _starts(trial: Trial) -> list[Point]:
    if len(trial.reference.history.streams[0].epochs) < 3:
        return [Point.MID_EPOCH_0]
    return [Point.MID_EPOCH_0, Point.MID_EPOCH_N if _is_offered(trial, Point.MID_EPOCH_N) else Point.EPOCH_0_END]


def _is_offered(trial: Trial, point: Point) -> bool:
    return point in trial.reference.aimed


def _resume_twice(trial: Trial, point: Point) -> Result:
    try:
        first = _first_resume(trial, point)
        if first.unsaveable:
            return first.unsaveable
        stream, offer = trial.runs.run(first.plan).streams[0], min(first.plan.saves, default=0)
        position = first.plan.start[0] + stream.position_of(offer) if 0 < offer <= len(stream.offers) else None
        if point is not Point.MID_EPOCH_0 and (position is None or position >= len(first.expected.streams[0])):
            return inconclusive("none offers a checkpoint with a batch after it")
        if position is None:
            return inconclusive("the resumed run offered no checkpoint after a batch: call job.checkpoint there too")
        return resume_from(trial, first, offer, cuts.after_batches(first.expected.streams[0], position)).result
    except Blocked as blocked:
        return blocked.result


def _first_resume(trial: Trial, point: Point) -> JudgedRun:
    try:
        first = resume_at(trial, point)
        if first.result.ok:
            return first
        failure = first.result
    except Blocked as blocked:
        failure = blocked.result
    # Nobody would hear of it if the check at this point is not selected.
    if point.value in trial.options.accounted_for or (point is not Point.MID_EPOCH_0 and not _is_offered(trial, point)):
        raise Blocked(skipped(f"{point.value} did not pass, so there is no sound run to save again"))
    raise Blocked(failure.with_details("this is the first of the two resumes"))
