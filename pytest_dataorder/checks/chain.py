"""Two checks that save and resume a job at given steps in turn, and require it to continue correctly each time.

`chain` takes the steps from `cuts=`. `at-once` saves before a run's first batch, both in a fresh run and in one that
has just resumed.
"""

from __future__ import annotations

from dataclasses import replace

from ..records.history import Cut
from ..records.options import Options
from ..records.results import Result, passed, skipped
from .base import ResumeCheck
from .runs.cuts import Point
from .runs.offers import Offers
from .runs.requests import Blocked
from .runs.trial import Needs, Trial


class Chain(ResumeCheck):
    name = "chain"
    in_all = False
    in_search = chooses_its_cuts = True

    def is_implied(self, options: Options) -> bool:
        return bool(options.cuts or options.scenario)

    def lacks(self, options: Options) -> str | None:
        return None if self.is_implied(options) else "chain needs cuts=[(epoch, step), ...]"

    def judge(self, trial: Trial) -> Result:
        return Offers(trial).follow(trial.options.cuts)


_FIX = "make the loader's state hold its position even before an iterator exists, or train a step before saving"
_POINTS = (Point.MID_EPOCH_N, Point.EPOCH_END)


class AtOnce(ResumeCheck):
    name = "at-once"
    chooses_its_cuts = True
    needs = Needs(offers=True, points=frozenset(_POINTS))

    def judge(self, trial: Trial) -> Result:
        # Each chain lists the steps at which the job is saved and resumed, in turn.
        chains = []
        if trial.reference.history.streams[0].facts.offered_at_start:
            chains.append([Cut(0, 0)])
        source = Offers(trial)
        for restart in source.correct_restarts([source.choice(point) for point in _POINTS]):
            if restart.verdict.restarted.streams[0].facts.offered_at_start:
                cut = restart.checkpoint.cut
                chains.append([cut, cut])
        if not chains:
            return skipped("the job cannot save before its first batch")
        results = []
        for chain in chains:
            try:
                result = source.follow(chain)
                results.append(result)
            except Blocked as blocked:
                result = blocked.result
            if not result.ok:
                which = "straight after a resume, before any batch" if len(chain) > 1 else "before the first batch"
                return replace(result, details=(f"the job saved {which}", *result.details)).with_fix(_FIX)
        return passed().drawing_on(*results)
