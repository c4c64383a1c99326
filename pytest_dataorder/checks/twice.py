"""A resumed run saves again, and a resume from that must continue the reference too."""

from collections.abc import Iterator, Sequence

from ..model.history import Cut, Stream
from ..model.plan import Plan
from ..model.results import Result, inconclusive, skipped
from ..planning.points import Point
from ..planning.resuming import JudgedRun, point_plan, resume_at, resume_from, resume_plan
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from .base import ResumeCheck


class Twice(ResumeCheck):
    name = "twice"
    default = True
    needs = Needs(offers=True, points=frozenset({Point.MID_EPOCH_0}))

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        yield [point_plan(trial, Point.MID_EPOCH_0)]
        yield [resume_plan(trial, _first_resume(trial).plan, 1)]

    def judge(self, trial: Trial) -> Result:
        first = _first_resume(trial)
        if first.unsaveable:
            return first.unsaveable
        stream = trial.runs.run(first.plan).streams[0]
        if not stream.offers:
            return inconclusive("the resumed run offered no checkpoint after a batch: call job.checkpoint there too")
        epoch, step = first.expected.streams[0].locate(first.plan.start[0] + stream.position_of(1) - 1)
        return resume_from(trial, first, 1, Cut(epoch, step + 1)).result

    def avoid(self, stream: Stream, chain: list[Cut]) -> list[Cut]:
        return chain[:1]


def _first_resume(trial: Trial) -> JudgedRun:
    unsound = Blocked(skipped("mid-epoch-0 did not pass, so there is no sound run to save again"))
    try:
        first = resume_at(trial, Point.MID_EPOCH_0)
    except Blocked:
        raise unsound from None
    if not first.result.ok:
        raise unsound
    return first
