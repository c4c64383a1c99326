"""The `chain` check: the job is saved and resumed at each step in `cuts=` in turn, and must continue correctly."""

from ..planning.sources.offers import Offers
from ..planning.trial import Trial
from ..records.options import Options
from ..records.results import Result
from .base import ResumeCheck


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
