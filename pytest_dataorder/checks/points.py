"""The four default resume checks: `mid-epoch-0`, `mid-epoch-n`, `last-batch` and `epoch-end`.

Each resumes once, from its own kind of checkpoint, and the data must continue as in the uninterrupted run.
`runs/cuts.py` picks the step for each.
"""

from typing import ClassVar

from ..records.history import Cut, Stream
from ..records.results import Result
from .base import ResumeCheck
from .runs.cuts import Point, point_of
from .runs.offers import Offers
from .runs.trial import Needs, Trial


class _AtPoint(ResumeCheck):
    """A check that resumes at one `point`. A subclass sets only that, and gets its name and needs from it."""

    default = chooses_its_cuts = True
    point: ClassVar[Point]

    def __init_subclass__(cls) -> None:
        cls.name = cls.point.value
        cls.needs = Needs(offers=True, points=frozenset({cls.point}))

    def judge(self, trial: Trial) -> Result:
        restart = Offers(trial).at(self.point)
        trial.runs.ask_for([restart.plan])  # so that it goes beside the other checks' runs, and not alone
        return restart.result

    def avoid(self, stream: Stream, chain: list[Cut]) -> list[Cut]:
        return [cut for cut in chain if point_of(stream, cut) is not self.point]


class MidEpoch0(_AtPoint):
    point = Point.MID_EPOCH_0


class MidEpochN(_AtPoint):
    point = Point.MID_EPOCH_N


class LastBatch(_AtPoint):
    point = Point.LAST_BATCH


class EpochEnd(_AtPoint):
    point = Point.EPOCH_END
