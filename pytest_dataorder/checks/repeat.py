"""The `repeat` check: two uninterrupted runs must see the same data.

It compares the two runs that all checks share. The reference saves checkpoints. The discovery run never saves, and has
another hash seed. After a failure, two more runs let `batches/repeat.py` tell what makes the difference.
"""

from ..records.options import Allow
from ..records.results import Evidence, Result, failed, passed
from ..records.warnings import InexactRepeat
from .base import Check
from .batches import repeat
from .runs.trial import Trial


class Repeat(Check):
    name = "repeat"
    default = default_for_scripts = True
    in_search = True

    def judge(self, trial: Trial) -> Result:
        reference = trial.reference.history
        discovery_run = trial.finished(trial.discovery_plan)
        evidence = Evidence(batches=discovery_run.batch_count)
        if repeat.same(reference, discovery_run, Allow()):
            return passed(evidence=evidence)
        if repeat.same(reference, discovery_run, trial.options.allow):
            return passed(evidence=evidence).with_warnings(InexactRepeat())
        return failed("unseeded", "two uninterrupted runs differ", evidence=evidence)

    def explain(self, trial: Trial, failure: Result) -> Result:
        if failure.symptom != "unseeded":
            return failure
        again = trial.finished(trial.new_plan("repeat again", other_hash_seed=True))
        rehashed = trial.finished(trial.new_plan("repeat under the first hash seed"))
        explained = repeat.explain(trial.reference.history, trial.discovery_run, again, rehashed, trial.options.allow)
        return explained.with_evidence(failure.evidence)
