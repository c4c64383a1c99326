"""What becomes of a failure that does not come again, and how runs are scheduled. The runs here are made up."""

from collections import Counter
from dataclasses import dataclass

import pytest

from pytest_dataorder.checks.base import Check
from pytest_dataorder.engine.confirm import confirmed
from pytest_dataorder.engine.judge import judge
from pytest_dataorder.engine.runs import CellRuns, Finished
from pytest_dataorder.engine.schedule import schedule
from pytest_dataorder.planning.runs import Blocked
from pytest_dataorder.records.history import History, RunError
from pytest_dataorder.records.plan import Origin, Plan
from pytest_dataorder.records.results import Evidence, failed, inconclusive, passed

FIRST = Plan(name="reference", ranks=1, workers=0)
RESTARTS = [Plan(name=name, ranks=1, workers=0, origin=Origin(FIRST, 1, (1,))) for name in ("suspect", "other")]


@dataclass(frozen=True)
class MadeUpTrial:
    runs: CellRuns
    reference: None = None


class Restarts(Check):
    name = "restarts"

    def waves(self, trial):
        yield RESTARTS

    def judge(self, trial):
        for plan in RESTARTS:
            history = trial.runs.run(plan)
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
    runs.run_all(RESTARTS)
    result = confirmed([check], trial, runs, {"restarts": judge(check, trial)})[0]["restarts"]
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

    wanted: tuple = ()
    evidence: Evidence = Evidence()  # noqa: RUF009 (it is frozen)

    def waves(self, trial):
        for wave in self.wanted:
            if wave is None:
                raise Blocked(inconclusive("no checkpoint"))
            yield wave

    def judge(self, trial):
        return passed(evidence=self.evidence)


def test_the_checks_waves_go_together_and_a_blocked_check_stops_only_its_own():
    checks = [Wants((["a"], ["b"], ["c"])), Wants((["x", "y"], None, ["z"])), Wants()]
    assert list(schedule(checks, MadeUpTrial(None))) == [["a", "x", "y"], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("evidence", "status"),
    [(Evidence(), "inconclusive"), (Evidence(restarts=3), "inconclusive"), (Evidence(batches=1), "passed")],
)
def test_a_check_that_compared_nothing_cannot_pass(evidence, status):
    assert judge(Wants(evidence=evidence), MadeUpTrial(None)).status == status
