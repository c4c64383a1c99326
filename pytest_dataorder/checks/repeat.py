"""A run that never saves, under another hash seed, must equal the reference."""

from ..compare import repeat
from ..model.options import Allow
from ..model.results import Result, failed, passed
from ..planning.trial import Trial
from .base import Check


class Repeat(Check):
    name = "repeat"
    default = default_for_scripts = True
    in_search = True

    def judge(self, trial: Trial) -> Result:
        reference, scout = trial.reference.history, trial.finished(trial.scout_plan)
        if repeat.same(reference, scout, Allow()):
            return passed()
        if repeat.same(reference, scout, trial.options.allow):
            return passed().with_notes("two uninterrupted runs differ, within what allow= grants")
        return failed("unseeded", "two uninterrupted runs differ")

    def explain(self, trial: Trial, failure: Result) -> Result:
        if failure.symptom != "unseeded":
            return failure
        again = trial.finished(trial.fresh("repeat again", other_hash_seed=True))
        rehashed = trial.finished(trial.fresh("repeat under the first hash seed"))
        return repeat.explain(trial.reference.history, trial.scout, again, rehashed, trial.options.allow)
