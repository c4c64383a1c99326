"""The three ways in, and every way to use them wrongly."""

import re
import shlex
import shutil

import pytest

SOURCE = """
import unittest.mock
from hypothesis import given, strategies as st

quick = dataorder.resume_matrix(ranks=1, checks="mid-epoch-0")

@dataorder.resume_matrix
def test_bare(job):
    print("hello from rank", job.rank)
    return Loader(job)

@dataorder.resume_matrix(ranks=1, checks="repeat")
@dataorder.resume_matrix(ranks=2, checks="partition")
def test_stacked(job):
    return Loader(job)

@pytest.fixture
def size():
    return 24

@quick
class TestClass:
    def setup_method(self):
        self.batch_size = 2

    @pytest.mark.parametrize("kind", [Loader, Restarting])
    def test_arguments(self, size, job, kind):
        return kind(job, size=size, batch_size=self.batch_size)

def test_unmarked(check_resume):
    report = check_resume(Loader, checks="repeat")
    assert report.ok and [cell.ranks for cell in report.cells] == [1, 2]

@quick
def test_handed_over(check_resume):
    check_resume(Restarting)

@quick
def test_skips(job):
    pytest.importorskip("no_such_library")

@dataorder.resume_matrix(ranks=1, checks="partition")
def test_nothing_applies(job):
    return Loader(job)

@quick
def test_neither():
    pass

@quick
def test_never_calls(check_resume):
    pass

def test_job_without_mark(job):
    pass

@dataorder.resume_matrix(ranks=[])
def test_empty(job):
    return Loader(job)

@quick
def test_monkeypatch(job, monkeypatch):
    return Loader(job)

@pytest.fixture
def loader(job):
    return Loader(job).mine()

@quick
def test_fixture_reads_job(job, loader):
    return loader

@quick
class Case(unittest.TestCase):
    def test_unittest(self):
        pass

@pytest.fixture
def patched(monkeypatch):
    monkeypatch.setattr(Loader, "size", 8)
    with unittest.mock.patch.object(Loader, "batch_size", 1):
        yield

@quick
def test_patched(job, patched):
    return Loader(job)

@given(scenario=dataorder.scenarios(ranks=1), size=st.sampled_from([4, 16]))
def test_given(check_resume, scenario, size):
    check_resume(lambda job: Restarting(job, size=size), scenario=scenario, checks="chain")
"""


@pytest.fixture(scope="module")
def outcome(module_project):
    module_project.write("test_it.py", SOURCE)
    module_project.write(
        "conftest.py", "hypothesis.settings.register_profile('p', phases=['generate'])", "import hypothesis\n"
    )
    return module_project.run(
        "-p", "dataorder", "-rP", "--strict-markers", "--hypothesis-profile=p", "--hypothesis-seed=1"
    )


def test_one_item_per_cell_each_with_its_marks_options(outcome):
    assert outcome.tests["test_bare[ranks1-workers0]"][0] == outcome.tests["test_bare[ranks2-workers0]"][0] == "passed"
    assert list(outcome.cells["test_stacked[ranks1-workers0]"]) == ["repeat"]
    assert list(outcome.cells["test_stacked[ranks2-workers0]"]) == ["partition"]


def test_fixtures_parameters_and_self_reach_the_ranks(outcome):
    assert outcome.tests["test_arguments[ranks1-workers0-Loader]"][0] == "passed"
    assert outcome.cells["TestClass::test_arguments[ranks1-workers0-Restarting]"]["mid-epoch-0"]["cut"] == {
        "epoch": 0,
        "step": 7,
    }


def test_check_resume_returns_a_report_or_raises_without_plugin_frames(outcome):
    assert outcome.tests["test_unmarked"][0] == "passed"
    assert ": restarted" in outcome.failure("test_handed_over")
    assert "pytest_dataorder/" not in outcome.output


def test_what_ranks_print_is_captured_output(outcome):
    assert "--- rank 1, discovery run ---\nhello from rank 1\n" in outcome.output


def test_a_test_that_checked_nothing_is_skipped_not_passed(outcome):
    assert outcome.tests["test_skips[ranks1-workers0]"][0] == "skipped"
    assert outcome.tests["test_nothing_applies[ranks1-workers0]"][0] == "skipped"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("test_neither", "has to ask for `job` or `check_resume`"),
        ("test_never_calls", "never called check_resume"),
        ("test_job_without_mark", "only in a test marked"),
        ("test_empty", "the matrix is empty"),
        ("test_monkeypatch", "patch inside the body"),
        ("test_fixture_reads_job", "fixtures run in pytest"),
        ("test_unittest", "call dataorder.run(factory)"),
    ],
)
def test_misuse_fails_and_says_what_to_do(outcome, name, message):
    assert message in outcome.failure(name)


def test_a_patch_that_cannot_reach_the_ranks_is_warned_of(outcome):
    (warning,) = [line for line in outcome.output.splitlines() if "patched in the pytest process only" in line]
    assert "`size`" in warning
    assert "`batch_size`" in warning


def test_given_fails_for_the_fault_and_not_for_a_deadline_or_health_check(outcome):
    text = outcome.failure("test_given")
    assert ": restarted" in text
    assert "@dataorder.resume_matrix(ranks=1, workers=0" in text


def test_the_report_and_the_grid(outcome):
    assert outcome.report["format"] == 1
    assert "torch" in outcome.report["versions"]
    (cell,) = [cell for cell in outcome.report["cells"] if "handed_over" in cell["nodeid"]]
    assert (cell["nodeid"], cell["ranks"], cell["workers"]) == ("test_it.py::test_handed_over[ranks1-workers0]", 1, 0)
    assert cell["seconds"] > 0
    expected = {"status": "failed", "symptom": "restarted", "rank": 0, "epoch": 0, "step": 5}
    assert expected.items() <= cell["results"]["mid-epoch-0"].items()
    assert ["test_handed_over[ranks1-workers0]", "FAIL"] in [line.split() for line in outcome.output.splitlines()]


def test_the_rerun_line_replays_the_failure_and_keep_keeps_its_files(outcome, module_project):
    command = outcome.failure("test_handed_over").partition("Rerun: pytest")[2].splitlines()[0]
    again = module_project.run(*shlex.split(command), "--dataorder-keep")
    name = "test_handed_over[ranks1-workers0]"
    assert again.cells == {name: outcome.cells[name]}
    (kept,) = module_project.temporary.iterdir()
    assert f"kept in {kept}" in again.output
    assert len(next(kept.glob("*-reference/rank0.jsonl")).read_text().splitlines()) == 24
    assert list(kept.glob("*-reference/checkpoint-*"))
    shutil.rmtree(module_project.temporary)


def test_an_unknown_option_is_a_collection_error(project):
    project.write("test_it.py", "@dataorder.resume_matrix(rank=2)\ndef test(job): pass")
    outcome = project.run()
    assert outcome.code == pytest.ExitCode.INTERRUPTED
    assert "unknown option 'rank'; did you mean 'ranks'?" in outcome.output


def test_with_the_plugin_disabled_marked_tests_fail_and_others_run(project):
    project.write("test_it.py", "@dataorder.resume_matrix(ranks=1)\ndef test_marked(): pass\ndef test_other(): pass")
    outcome = project.run("-p", "no:dataorder", "--strict-markers")
    assert "the pytest-dataorder plugin is disabled" in outcome.failure("test_marked")
    assert outcome.tests["test_other"][0] == "passed"


def test_a_suite_without_marks_loads_nothing_heavy_and_starts_no_process(project):
    source = """
        import sys, psutil, pytest_dataorder
        def test():
            assert pytest_dataorder.current_job() is None
            assert not {"torch", "numpy", "hypothesis", "pytest_dataorder.engine"} & set(sys.modules)
            assert psutil.Process().children() == []
    """
    project.write("test_it.py", source, prelude="")
    assert project.run("-p", "dataorder", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").code == 0


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--dataorder-launch=mpi", "launch is one of fork, spawn, torchrun"),
        ("--dataorder-timeout=soon", "takes a number"),
        ("--dataorder-checks=repat", "did you mean 'repeat'?"),
        ("--dataorder-debug=0", "add -s"),
        ("--dataorder-report=report.txt", "has to end in .json, .html or .md"),
        ("--dataorder-report=test_it.py/report.json", "is not a writable folder"),
        ("--override-ini=dataorder_noise_seed=x", "takes a number"),
    ],
)
def test_a_bad_flag_stops_pytest_before_any_test(project, argument, message):
    project.write("test_it.py", "def test(): pass")
    outcome = project.run(argument)
    assert (outcome.code, outcome.tests) == (pytest.ExitCode.USAGE_ERROR, {})
    assert message in outcome.output


def test_the_help_names_every_kind_of_report(project):
    lines = [line for line in project.run("--help").output.splitlines() if "may be given several times" in line]
    assert [line.count("write a .json, .html or .md report") for line in lines] == [1, 1]  # the flag and the ini option


@pytest.mark.slow
def test_run_from_a_script(project):
    source = """
        def make(job):
            return Restarting(job)

        if __name__ == "__main__":
            report = dataorder.run(make, ranks=1, check=False, diagnose=0)
            print(report.ok, report.cells[0].results["mid-epoch-0"].symptom)
            dataorder.run(make, ranks=1, checks="last-batch", diagnose=0)
    """
    process = project.start(project.write("script.py", source), command=())
    output = process.communicate()[0]
    project.assert_nothing_left()
    assert "False restarted\n" in output
    assert "ResumeFailure: FAIL  Data starts over after a resume" in output
    assert "last-batch: restarted" in output


def test_ini_twins_progress_on_a_long_cell_and_the_budget_for_causes(project):
    project.write(
        "pytest.ini", "[pytest]\ndataorder_checks = mid-epoch-0, repeat\ndataorder_diagnose = 1\n", prelude=""
    )
    source = """
        @dataorder.resume_matrix(ranks=1)
        def test(job):
            time.sleep(2)
            return Restarting(job)
    """
    project.write("test_it.py", source)
    outcome = project.run()
    assert list(outcome.cells["test[ranks1-workers0]"]) == ["mid-epoch-0", "repeat"]
    assert re.search(r"test\[ranks1-workers0\]: .* runs \[.*, about .* left\]", outcome.output)
    assert "stopped at its budget" in outcome.failure("test")


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="[tool.pytest] came with pytest 9")
@pytest.mark.parametrize("timeout", ["120", "120.5", '"120"'])
def test_typed_values_in_pyproject(project, timeout):
    settings = f"dataorder_timeout = {timeout}\ndataorder_diagnose = 0\ndataorder_checks = 'repeat'\n"
    project.write("pyproject.toml", f"[tool.pytest]\n{settings}", prelude="")
    project.write(
        "test_it.py",
        f"""
        from pytest_dataorder.frontend.plugin.flags import FLAGS

        def test_it(pytestconfig):
            flags = pytestconfig.stash[FLAGS]
            assert (flags.settings.timeout, flags.settings.diagnose, flags.checks) == (float({timeout}), 0, ("repeat",))
        """,
        prelude="",
    )
    assert project.run().tests == {"test_it": ("passed", "")}
