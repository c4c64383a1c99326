"""A run that never saves, under another hash seed, must equal the reference."""

from ..compare import repeat
from ..planning.trial import Trial
from ..records.options import Allow
from ..records.results import Evidence, Result, failed, passed
from ..records.warnings import InexactRepeat
from .base import Check


class Repeat(Check):
    name = "repeat"
    default = default_for_scripts = True
    in_search = True

    def judge(self, trial: Trial) -> Result:
        reference, scout = trial.reference.history, trial.finished(trial.discovery_plan)
        evidence = Evidence(batches=scout.batch_count)
        if repeat.same(reference, scout, Allow()):
            return passed(evidence=evidence)
        if repeat.same(reference, scout, trial.options.allow):
            return passed(evidence=evidence).with_warnings(InexactRepeat())
        return failed("unseeded", "two uninterrupted runs differ", evidence=evidence)

    def explain(self, trial: Trial, failure: Result) -> Result:
        if failure.symptom != "unseeded":
            return failure
        again = trial.finished(trial.fresh("repeat again", other_hash_seed=True))
        rehashed = trial.finished(trial.fresh("repeat under the first hash seed"))
        explained = repeat.explain(trial.reference.history, trial.discovery_run, again, rehashed, trial.options.allow)
        return explained.with_evidence(failure.evidence)
