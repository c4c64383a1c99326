"""What the engine spends on confirming and explaining a failure, with a case on either side of each limit."""

from collections import Counter
from types import SimpleNamespace

import pytest
from histories import distinct_epochs, history, stream

from pytest_dataorder.checks.base import Check
from pytest_dataorder.checks.runs.trial import Needs, Trial
from pytest_dataorder.disk import snapshots
from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.engine import diagnose, homes
from pytest_dataorder.engine.confirm import confirmed
from pytest_dataorder.engine.judge import judge_all
from pytest_dataorder.engine.runs import CellRuns, Finished
from pytest_dataorder.engine.sandbox import CellSandbox
from pytest_dataorder.engine.search.hunt import _nothing_found
from pytest_dataorder.engine.shared_data import SharedData
from pytest_dataorder.engine.status import Status
from pytest_dataorder.launch.refusals import RefusalReader
from pytest_dataorder.records.history import History, RunError
from pytest_dataorder.records.options import Cell, Options
from pytest_dataorder.records.plan import Plan
from pytest_dataorder.records.report import CellReport
from pytest_dataorder.records.results import Cause, Evidence, failed, passed, skipped
from pytest_dataorder.records.sandbox import EnteredSandbox, Sandbox
from pytest_dataorder.records.settings import Settings

SUSPECT, OTHER = (Plan(name=name, ranks=1, workers=0) for name in ("suspect", "other"))
CELL = Cell(1, 0, Options())
CRASH = RunError("crash", 0, "rank 0 exited with code 1")
FINE = history(stream(distinct_epochs(3, 4)))


class TwoRuns(Check):
    name = "two-runs"

    def judge(self, trial):
        trial.runs.ask_for([SUSPECT, OTHER])
        trial.finished(SUSPECT)
        return passed(evidence=Evidence(batches=1))


def after_confirming(crashes):
    """`crashes` has the tries in which the suspect run crashes, counted from 0 for "side by side" and for "alone"."""
    tries = Counter()

    def launch(plans, earlier):
        way = "side by side" if len(plans) > 1 else "alone"
        for plan in plans:
            has_crashed = plan == SUSPECT and tries[way] in crashes[way]
            tries[way] += plan == SUSPECT
            yield Finished(plan, History(FINE.streams, CRASH if has_crashed else None), None, crowded=len(plans) > 1)

    runs = CellRuns(launch)
    checks, trial = [TwoRuns()], Trial(None, Settings(), CELL, Needs(), runs)
    results, _ = confirmed(checks, trial, runs, judge_all(checks, trial, runs))
    return results["two-runs"].symptom or [warning.kind() for warning in results["two-runs"].warnings]


@pytest.mark.parametrize(("again_in", "expected"), [(4, ["failed-side-by-side"]), (5, "flaky")])
def test_a_crash_has_four_tries_to_come_again_side_by_side(again_in, expected):
    assert after_confirming({"side by side": [0, again_in], "alone": []}) == expected


@pytest.mark.parametrize(("alone_in", "expected"), [(5, "flaky"), (6, ["failed-side-by-side"])])
def test_it_then_has_to_pass_alone_five_more_times(alone_in, expected):
    assert after_confirming({"side by side": [0, 1], "alone": [alone_in]}) == expected


@pytest.mark.parametrize(
    ("usual_seconds", "spent", "ending"),
    [
        (1, 30, "cause: the seed"),
        (1, 31, "stopped at its budget of 40 runs or 30 s"),
        (5, 50, "cause: the seed"),
        (5, 51, "stopped at its budget of 40 runs or 50 s"),
    ],
)
def test_the_search_for_causes_gets_30_seconds_or_the_time_of_ten_runs(monkeypatch, usual_seconds, spent, ending):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

    def launch(plans, earlier):
        clock.now += spent * (SUSPECT in plans)
        return [Finished(plan, FINE, None, crowded=False) for plan in plans]

    def experiment(failure):
        failure.trial.finished(SUSPECT)
        failure.trial.finished(OTHER)
        yield Cause("the seed")

    monkeypatch.setattr("pytest_dataorder.engine.runs.time", clock)
    monkeypatch.setattr(diagnose, "likeliest_first", lambda failure: [experiment])
    runs = CellRuns(launch)
    trial = Trial(None, Settings(), CELL, Needs(), runs)
    results = diagnose.diagnose(
        [TwoRuns()], trial, runs, {"two-runs": failed("crash", "")}, 40, usual_seconds, Status()
    )
    assert results["two-runs"].message.endswith(ending)


@pytest.mark.parametrize(("judged", "status"), [(10, "passed"), (9, "inconclusive"), (0, "inconclusive")])
def test_a_search_has_to_judge_a_third_of_its_scenarios(judged, status):
    results = [passed(evidence=Evidence(batches=1))] * judged + [skipped("too few samples")] * (30 - judged)
    assert _nothing_found([CellReport("test", 1, 0, 0, {"chain": result}) for result in results]).status == status


@pytest.mark.parametrize(("size", "side_by_side"), [(50_000_000, True), (50_000_001, False)])
def test_restarts_go_side_by_side_from_checkpoints_of_up_to_100_mb(monkeypatch, tmp_path, size, side_by_side):
    listing = {name: snapshots.Entry("file", 0, size, 0, 0) for name in ("model", "optimizer")}
    monkeypatch.setattr(snapshots, "listing_of", lambda checkpoint: listing)
    assert homes.is_small_enough_to_move(tmp_path) == side_by_side


@pytest.mark.parametrize(("size", "is_shared"), [(1_000_000, False), (1_000_001, True)])
def test_a_file_that_names_its_run_is_taken_for_data_above_1_mb(tmp_path, size, is_shared):
    run, shared = RunFolder(tmp_path / "cell/run"), SharedData(tmp_path / "shared")
    file = run.diverted / tmp_path.relative_to("/") / "settings.txt"
    file.parent.mkdir(parents=True)
    file.write_text(f"output={run.output}".ljust(size))
    shared.take_from(run, was_called_off=False)
    assert any(shared.folder.rglob("settings.txt")) == is_shared


@pytest.mark.parametrize(("lines_after", "kind"), [(29, "sandbox"), (30, "crash")])
def test_a_refused_write_explains_a_crash_if_it_is_in_the_last_30_lines(tmp_path, lines_after, kind):
    sandbox = Sandbox("landlock", (), str(tmp_path / "data"), False)
    reader = RefusalReader(sandbox, EnteredSandbox(str(tmp_path), (), ()), RunFolder(tmp_path / "run"))
    printed = "tee: log: Permission denied\n" + "a step\n" * lines_after
    outcome = SimpleNamespace(history=History(FINE.streams, CRASH), printed={0: printed})
    of_the_cell = CellSandbox(SimpleNamespace(path=None, name="test", is_a_script=True), CELL, None)
    assert of_the_cell._with_refusals(None, outcome, reader, sandbox).fault.kind == kind
