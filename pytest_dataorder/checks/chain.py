"""The job is saved and resumed at each of the given cuts in turn."""

from ..model.options import Options
from ..model.results import Result
from ..planning.resuming import follow_chain
from ..planning.trial import Trial
from .base import ResumeCheck


class Chain(ResumeCheck):
    name = "chain"
    in_all = False
    in_search = True

    def is_implied(self, options: Options) -> bool:
        return bool(options.cuts or options.scenario)

    def lacks(self, options: Options) -> str | None:
        return None if self.is_implied(options) else "chain needs cuts=[(epoch, step), ...]"

    def judge(self, trial: Trial) -> Result:
        return follow_chain(trial, trial.options.cuts)
