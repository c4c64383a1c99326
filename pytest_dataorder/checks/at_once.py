"""The `at-once` check: a checkpoint that is saved before a run's first batch must resume correctly too.

It covers a fresh run, and a run that saves again straight after it has resumed.
"""

from __future__ import annotations

from dataclasses import replace

from ..planning.points import Point
from ..planning.runs import Blocked
from ..planning.sources.offers import Offers
from ..planning.trial import Needs, Trial
from ..records.history import Cut
from ..records.results import Result, passed, skipped
from .base import ResumeCheck

_FIX = "have the state say where the job stands before any iterator exists, or train a step before saving"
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
            return skipped("the job offers no checkpoint before its first batch")
        results = []
        for chain in chains:
            try:
                result = source.follow(chain)
                results.append(result)
            except Blocked as blocked:
                result = blocked.result
            if not result.ok:
                which = "straight after a resume, before any batch" if len(chain) > 1 else "before the first batch"
                return replace(result, details=(f"the job saved {which}", *result.details, _FIX))
        return passed().drawing_on(*results)
