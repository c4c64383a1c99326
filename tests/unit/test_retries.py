"""What becomes of a failure that does not come again, and how runs are scheduled. The runs here are made up."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pytest

from pytest_dataorder.checks.base import Check
from pytest_dataorder.checks.runs.requests import RunsNeeded
from pytest_dataorder.engine.confirm import confirmed
from pytest_dataorder.engine.judge import judge, judge_all
from pytest_dataorder.engine.runs import CellRuns, Finished
from pytest_dataorder.engine.schedule import in_rounds, schedule
from pytest_dataorder.records.history import History, RunError
from pytest_dataorder.records.plan import Origin, Plan
from pytest_dataorder.records.results import Evidence, failed, passed

FIRST = Plan(name="reference", ranks=1, workers=0)
RESTARTS = [Plan(name=name, ranks=1, workers=0, origin=Origin(FIRST, 1, (1,))) for name in ("suspect", "other")]


@dataclass(frozen=True)
class MadeUpTrial:
    runs: CellRuns
    reference: None = None


class Restarts(Check):
    name = "restarts"

    def judge(self, trial):
        trial.runs.ask_for(RESTARTS)
        for plan in RESTARTS:
            history = trial.runs.history_of(plan)
            if history.fault:
                return failed("crash", "it crashed", plan=plan, fault=history.fault)
            if history.last_words:
                return failed("skipped", "a batch never came", plan=plan)
        return passed(evidence=Evidence(batches=1))


def outcome(how, goes_wrong, *, is_a_script):
    """`goes_wrong(beside_others, times_so_far)` decides on each run of the first restart."""
    times = Counter()

    def launch(plans, earlier):
        beside_others = len(plans) > 1
        for plan in plans:
            history = History([])
            if plan.name == "suspect" and goes_wrong(beside_others, times[plan]):
                history = (
                    History([], RunError("crash", 0, "")) if how == "crash" else History([], last_words=("wrong",))
                )
            times[plan] += 1
            is_moved = beside_others and is_a_script
            yield Finished(plan, history, None, crowded=beside_others and not is_moved, is_moved=is_moved)

    runs = CellRuns(launch)
    check, trial = Restarts(), MadeUpTrial(runs)
    result = confirmed([check], trial, runs, judge_all([check], trial, runs))[0]["restarts"]
    return result.symptom or [warning.kind() for warning in result.warnings]


@pytest.mark.parametrize("is_a_script", [False, True], ids=["loader", "script"])
@pytest.mark.parametrize("how", ["crash", "skipped"])
class TestAFailure:
    def test_that_always_comes_keeps_its_symptom(self, how, is_a_script):
        assert outcome(how, lambda beside_others, times: True, is_a_script=is_a_script) == how

    def test_that_comes_once_is_flaky(self, how, is_a_script):
        assert outcome(how, lambda beside_others, times: times == 0, is_a_script=is_a_script) == "flaky"

    def test_that_comes_only_side_by_side_is_our_doing(self, how, is_a_script):
        warning = "failed-in-another-folder" if is_a_script else "failed-side-by-side"
        assert outcome(how, lambda beside_others, times: beside_others, is_a_script=is_a_script) == [warning]

    def test_that_also_comes_alone_now_and_then_is_flaky(self, how, is_a_script):
        assert (
            outcome(how, lambda beside_others, times: beside_others or times == 7, is_a_script=is_a_script) == "flaky"
        )

    def test_that_never_comes_passes_without_a_warning(self, how, is_a_script):
        assert outcome(how, lambda beside_others, times: False, is_a_script=is_a_script) == []


@dataclass(frozen=True)
class Wants(Check):
    name = "wants"

    evidence: Evidence = Evidence()  # noqa: RUF009 (it is frozen)

    def judge(self, trial):
        return passed(evidence=self.evidence)


def plan_named(name):
    return Plan(name=name, ranks=1, workers=0)


def launches(*checks, hangs=""):
    """Returns the names of the runs in each launch. A check lists its requests, and "ab" asks for two side by side."""
    launched = []

    def launch(plans, earlier):
        launched.append("".join(plan.name for plan in plans))
        for plan in plans[:2]:  # a launcher may leave some
            fault = RunError("hang", 0, "") if plan.name in hangs else None
            yield Finished(plan, History([], fault), None, crowded=False)

    def ask(requests):
        for names in requests:
            if len(names) == 1:
                runs.history_of(plan_named(names))
            else:
                runs.ask_for(map(plan_named, names))

    runs = CellRuns(launch)
    in_rounds({str(index): partial(ask, requests) for index, requests in enumerate(checks)}, runs, {})
    return launched


def test_what_checks_ask_for_in_one_round_goes_together_and_each_plan_runs_once():
    assert launches(["ab", "cd"], ["ba", "dc"], []) == ["ab", "cd"]


def test_a_run_that_goes_alone_comes_first_so_that_what_follows_it_can_join_the_others():
    assert launches(["aa"], ["x", "bb"]) == ["x", "ab"]


def test_a_check_waits_for_a_run_that_another_has_asked_for_side_by_side():
    request = schedule([RunsNeeded("a"), RunsNeeded("ab", side_by_side=True)])
    assert (request.plans, request.side_by_side) == (["a", "b"], True)


def test_runs_that_could_not_go_side_by_side_take_turns_until_one_hangs():
    assert launches(["abcde"]) == ["abcde", "c", "d", "e"]
    assert launches(["abcde"], hangs="d") == ["abcde", "c", "d"]


def test_judging_starts_no_run():
    runs = CellRuns(launch=None)
    with pytest.raises(RunsNeeded) as request:
        judge(Restarts(), MadeUpTrial(runs))
    assert request.value.plans == RESTARTS


@pytest.mark.parametrize(
    ("evidence", "status"),
    [(Evidence(), "inconclusive"), (Evidence(restarts=3), "inconclusive"), (Evidence(batches=1), "passed")],
)
def test_a_check_that_compared_nothing_cannot_pass(evidence, status):
    assert judge(Wants(evidence=evidence), MadeUpTrial(None)).status == status
