"""Each row of the tables in cases/scripts gets its known verdict. See cases/README.md.

There is one test for each table. test_command_tables.py has the rows that go through the `dataorder` command.
tests/integration/sandbox runs files.json and safety.json.
"""

import pytest
from script_tables import CASES, assert_verdicts, entries, name, name_with_allow, name_with_ranks

import pytest_dataorder as dataorder
from pytest_dataorder.report.spelling import as_flags
from pytest_dataorder.report.terminal import Layout, for_the_command


@pytest.fixture(autouse=True)
def causes_only_on_request(request, entry):
    """A row with `diagnose` keeps the search for causes on, with its default budget of 40 runs."""
    if not entry.get("diagnose"):
        request.getfixturevalue("no_diagnosis")


@pytest.fixture(autouse=True)
def in_the_folder_of_the_scripts(monkeypatch):
    monkeypatch.chdir(CASES)


def assert_holds(entry, check_resume):
    allow = dict.fromkeys(entry["allow"].split(","), True) if "allow" in entry else {}
    options = {"ranks": entry.get("ranks", 1), "checks": entry.get("checks", "default").split(","), "allow": allow}
    options |= {"gpu": True} if entry.get("gpu") else {}
    options |= {"resume_ranks": entry["resume-ranks"]} if "resume-ranks" in entry else {}
    try:
        (cell,) = check_resume(dataorder.Script(entry["command"]), **options).cells
    except dataorder.ResumeFailure as failure:
        (cell,) = failure.report.cells
    said = for_the_command([cell.to_dict()], Layout(as_flags))
    found = {check: [result.status, result.symptom] for check, result in cell.results.items()}
    found["*"] = ["passed" if cell.ok else "failed"]
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert {check: found[check][: len(verdict)] for check, verdict in expected.items()} == expected, said
    failures = [result for result in cell.results.values() if not result.ok]
    if "failed:crash" not in entry["expect"].values():
        assert not [result for result in failures if result.symptom in ("crash", "hang")], said
    observed = {"harmless": all(result.harmless for result in failures), "noted": bool(cell.notes)}
    assert {key: entry.get(key, value) for key, value in observed.items()} == observed, said
    assert [words for words in entry.get("says", ()) if words not in said] == [], said


@pytest.mark.parametrize("entry", entries("costs.json"), ids=name)
def test_costs(check_resume, entry):
    """What a restart costs."""
    assert_holds(entry, check_resume)


@pytest.mark.parametrize("entry", entries("steps.json"), ids=name)
def test_steps(check_resume, entry):
    """Training steps of many shapes, and ranks that share one model."""
    assert_holds(entry, check_resume)


@pytest.mark.parametrize("entry", entries("evidence.json"), ids=name)
def test_evidence(check_resume, entry):
    """Verdicts that need every checkpoint compared, and every failure counted."""
    assert_holds(entry, check_resume)


@pytest.mark.parametrize("entry", entries("state.json"), ids=name)
def test_state(check_resume, entry):
    """Lost training state, with noisy gradients and under `allow`; and saves that cost a job its progress."""
    assert_holds(entry, check_resume)


@pytest.mark.parametrize("entry", entries("tokens.json"), ids=name_with_allow)
def test_tokens(check_resume, entry):
    """Packed token streams, and the variable that a restart lost."""
    assert_holds(entry, check_resume)


@pytest.mark.parametrize("entry", entries("gpu.json"), ids=name)
def test_gpu(check_resume, entry):
    """A script that is written for a GPU, on the simulated GPU."""
    assert_holds(entry, check_resume)


@pytest.mark.parametrize("entry", entries("verdicts.json"), ids=name_with_ranks)
def test_verdicts(results, entry):
    """These come from a separate implementation. test_command_tables.py repeats them without the two limits."""
    checks = entry["checks"].split(",") if "checks" in entry else "default"
    script = dataorder.Script(entry["command"], resume=entry["resume"])
    found = results(script, ranks=entry["ranks"], checks=checks, max_cuts=6, max_states=12)
    assert_verdicts(entry, {check: (result.status, result.symptom) for check, result in found.items()})


@pytest.mark.slow
@pytest.mark.parametrize("entry", [*entries("costs.json"), *entries("state.json"), *entries("evidence.json")], ids=name)
def test_the_same_verdicts_for_a_folder_of_the_users(check_resume, entry, tmp_path):
    """Without {dir}, all that the script saves is redirected. Here its path also has numbers that are no steps."""
    folder = tmp_path / "exp1" / "version_0"
    folder.mkdir(parents=True)
    assert_holds(entry | {"command": entry["command"].replace("{dir}", str(folder))}, check_resume)
    assert list(folder.iterdir()) == []
