"""After a resume, the weights, the schedule, the optimizer and the gradients must go on as in the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..compare import state
from ..compare.judge import state_after
from ..model.plan import Plan
from ..model.results import Result, passed, skipped, typical
from ..planning.points import POINTS
from ..planning.sources import source_of
from ..planning.sources.base import restarts_of
from ..planning.trial import Needs, Trial
from .base import Check


class State(Check):
    name = "state"
    needs = Needs(offers=True, points=frozenset(POINTS))

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        if state.trains(trial.reference.history):
            yield [restart.plan for restart in restarts_of(source_of(trial).usual())]

    def judge(self, trial: Trial) -> Result:
        if not state.trains(trial.reference.history):
            return skipped("the job steps no torch optimizer")
        results = [result for restart in source_of(trial).sound() if (result := restart.verdict.state)]
        if not results:
            reason = "the data differs after every resume, within allow=, so training cannot go on alike"
            return skipped(reason).with_notes(f"the training state was not compared: {reason}")
        failures = [result for result in results if not result.ok]
        return typical(failures) if failures else passed()

    def remark(self, trial: Trial, result: Result) -> str | None:
        plan = result.plan
        if plan and (found := state_after(result, trial.runs.run(plan.first), trial.runs.run(plan))) and not found.ok:
            return f'the data is right, but {found.headline}; checks=["default", "state"] says more, skip="state" less'
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None
