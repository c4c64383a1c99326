"""Loaders whose verdicts come from a separate implementation. See cases/README.md."""

import json
import re
import shutil
from functools import cache
from importlib.metadata import version

import pytest
from marks import slow
from sessions import TESTS, Project

CASES = TESTS / "corpus/cases"


def table(name):
    return json.loads((CASES / f"{name}.json").read_text())


VERDICTS = table("test_faults") | table("test_libraries")
each_file = pytest.mark.parametrize("file", [slow("test_faults"), slow("test_libraries")])


def run_cases(folder, *arguments):
    for name in ("test_faults.py", "test_libraries.py"):
        shutil.copy(CASES / name, folder)
    return Project(folder).run(*arguments)


def assert_verdicts(cells, expected):
    assert {
        name: {check: cells[name][check]["status"] for check in checks} for name, checks in expected.items()
    } == expected


@pytest.fixture(scope="module")
def forked(tmp_path_factory):
    """Runs a file of cases once."""
    return cache(lambda file: run_cases(tmp_path_factory.mktemp("cases"), "--dataorder-diagnose=0", f"{file}.py").cells)


@each_file
def test_verdicts_with_forked_ranks(forked, file):
    assert set(forked(file)) == set(table(file))
    assert_verdicts(forked(file), table(file))


def diagnoses(file):
    return {name: checks for name, checks in table("diagnoses").items() if name in table(file)}


def test_each_diagnosis_is_of_a_case():
    assert table("diagnoses").keys() <= VERDICTS.keys()


@each_file
def test_symptoms(forked, file):
    expected, cells = diagnoses(file), forked(file)
    assert {
        name: {check: cells[name][check]["symptom"] for check in checks} for name, checks in expected.items()
    } == expected


@each_file
def test_variety_fails_only_where_it_should(forked, file):
    failing = {name for name, results in forked(file).items() if results["variety"]["status"] != "passed"}
    assert failing == {name for name, checks in diagnoses(file).items() if "variety" in checks}


def test_a_sample_with_spawned_ranks(tmp_path):
    checks = {"mid-epoch-0": "passed", "repeat": "failed"}
    arguments = ["--dataorder-launch=spawn", "--dataorder-diagnose=0", f"--dataorder-checks={','.join(checks)}"]
    cells = run_cases(tmp_path, *arguments, "-k", "test_torchdata_unseeded").cells
    assert_verdicts(cells, {"test_torchdata_unseeded[ranks1-workers0]": checks})


@pytest.mark.slow
@pytest.mark.parametrize("name", VERDICTS)
def test_each_check_has_the_same_status_with_spawned_ranks(tmp_path, forked, name):
    file = "test_faults" if name in table("test_faults") else "test_libraries"
    cells = run_cases(tmp_path, "--dataorder-launch=spawn", "--dataorder-diagnose=0", f"{file}.py::{name}").cells
    assert_verdicts(cells, {name: {check: result["status"] for check, result in forked(file)[name].items()}})


@pytest.mark.slow
def test_verdicts_of_this_accelerate(tmp_path):
    """A release that is not in the table is held to the newest verdicts, so that a change shows."""
    newest = {name: checks for name, checks in VERDICTS.items() if re.match("test_accelerate_", name)}
    expected = table("accelerate_versions").get(version("accelerate"), newest)
    if version("accelerate") in ("1.0.1", "1.6.0", "1.10.1"):
        # The table's one rank had no LOCAL_RANK. With it, as under a real torchrun, these raise on a loader's workers.
        cell = "test_accelerate_stateful_seedable[ranks1-workers2]"
        expected[cell] = dict.fromkeys(expected[cell], "failed")
    outcome = run_cases(tmp_path, "--dataorder-diagnose=0", *(f"test_libraries.py::{name}" for name in expected))
    assert_verdicts(outcome.cells, expected)


@pytest.mark.slow
def test_each_small_job_has_the_outcome_in_its_name(tmp_path):
    shutil.copy(CASES / "test_checks.py", tmp_path)
    outcome = Project(tmp_path).run("--dataorder-diagnose=0")
    assert len(outcome.tests) == 36
    for cell in outcome.report["cells"]:
        name = cell["nodeid"].partition("::")[2]
        expected, symptoms = name.split("_")[1], {result["symptom"] for result in cell["results"].values()}
        assert outcome.tests[name][0] == ("failure" if expected == "fails" else "passed"), name
        assert not symptoms & {"crash", "hang"}, name
        assert expected not in ("noted", "clean") or bool(cell["notes"]) == (expected == "noted"), name
    assert len(outcome.report["cells"]) == 36
    assert outcome.output.count("resumed it by replay") == 1
    (row,) = [line for line in outcome.output.splitlines() if line.startswith("test_noted_when_resumed_by_replay")]
    assert row.split()[1:] == ["ok*"] * 5 + ["ok", "-", "ok"]


STREAM_TESTS = re.findall(r"^def (test_\w+)", (CASES / "test_streams.py").read_text(), re.MULTILINE)


def test_each_expected_cause_is_of_a_stream():
    assert table("test_streams.says").keys() <= set(STREAM_TESTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", STREAM_TESTS)
def test_each_stream_has_the_outcome_in_its_name(tmp_path, name):
    """The search for causes is on only where test_streams.says.json has words for the failure to say."""
    says = table("test_streams.says").get(name, [])
    shutil.copy(CASES / "test_streams.py", tmp_path)
    outcome = Project(tmp_path).run(f"--dataorder-diagnose={40 if says else 0}", f"test_streams.py::{name}")
    (cell,) = outcome.report["cells"]
    results = cell["results"].values()
    expected = name.split("_")[1]
    statuses = {result["status"] for result in results}
    if expected == "fails":
        assert "failed" in statuses, outcome.output
    else:
        assert statuses <= {"passed", "skipped"}, outcome.output
    assert not {result["symptom"] for result in results} & {"crash", "hang"}, outcome.output
    if expected == "clean":
        assert not cell["notes"], outcome.output
    # The output is not searched, since it may quote the test's name or its source.
    messages = "\n".join(result["message"] for result in results)
    assert [words for words in says if words not in messages] == [], outcome.output
