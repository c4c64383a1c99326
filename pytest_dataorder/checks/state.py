"""After a resume, the weights, the schedule, the optimizer and the gradients must go on as in the reference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..compare import cuts, resume, state
from ..model.history import History
from ..model.plan import Plan
from ..model.results import Result, passed, skipped, typical
from ..planning.resuming import point_plan
from ..planning.runs import Blocked
from ..planning.sound import POINTS, sound_restarts, sound_resumes
from ..planning.trial import Needs, Trial
from .base import Check


class State(Check):
    name = "state"
    needs = Needs(offers=True, points=frozenset(POINTS))

    def for_scripts(self) -> Check:
        return self

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        plans = []
        for point in POINTS if _trains(trial.reference.history) and not trial.scout.is_script else ():
            with suppress(Blocked):
                plans.append(point_plan(trial, point))
        yield plans

    def judge(self, trial: Trial) -> Result:
        if not _trains(trial.reference.history):
            return skipped("the job steps no torch optimizer")
        if trial.scout.is_script:
            resumes = [restart.result for restart in sound_restarts(trial)]
        else:
            resumes = list(sound_resumes(trial).values())
        results = [result for each in resumes if (result := _compare(trial, each))]
        if not results:
            reason = "the data differs after every resume, within allow=, so training cannot go on alike"
            return skipped(reason).with_notes(f"the training state was not compared: {reason}")
        failures = [result for result in results if not result.ok]
        return typical(failures) if failures else passed()

    def remark(self, trial: Trial, result: Result) -> str | None:
        if (found := _compare(trial, result)) and not found.ok:
            return f'the data is right, but {found.headline}; checks=["default", "state"] says more, skip="state" less'
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _trains(history: History) -> bool:
    return any(stream.facts.state.steps for stream in history.streams)


def _compare(trial: Trial, resumed: Result) -> Result | None:
    """None unless this is the result of a first resume that had exactly the reference's data."""
    plan, cut = resumed.plan, resumed.cut
    if plan is None or cut is None or plan.resumes != 1:
        return None
    reference, history = trial.runs.run(plan.first), trial.runs.run(plan)
    if not _trains(reference):
        return None
    starts = [cuts.position_of(reference.streams[0], cut)] * plan.ranks if history.is_script else plan.start
    if resume.differing_ranks(reference, starts, history):
        return None
    return replace(state.compare(reference, starts, history, f"after resuming {cut}") or passed(), cut=cut, plan=plan)
