"""train.py, whose verdicts come from a separate implementation. See ../cases/README.md."""

import json
import shlex

import pytest
from sessions import TESTS, Project

import pytest_dataorder as dataorder

CASES = TESTS / "cases/scripts"
ENTRIES = json.loads((CASES / "verdicts.json").read_text())
each_entry = pytest.mark.parametrize(
    "entry",
    ENTRIES,
    ids=lambda entry: f"{entry['ranks']}{entry['command'].partition('{seed}')[2]} {entry.get('checks', '')}",
)


def assert_verdicts(entry, found):
    """`found` has a status and a symptom for each check."""
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert {check: list(found[check][: len(verdict)]) for check, verdict in expected.items()} == expected


@each_entry
def test_through_a_test(results, entry, monkeypatch):
    monkeypatch.chdir(CASES)
    checks = entry["checks"].split(",") if "checks" in entry else "default"
    script = dataorder.Script(entry["command"], resume=entry["resume"])
    found = results(script, ranks=entry["ranks"], checks=checks, max_cuts=6, max_states=12)  # in full below
    assert_verdicts(entry, {check: (result.status, result.symptom) for check, result in found.items()})


@pytest.mark.slow
@each_entry
def test_through_the_command(tmp_path, entry):
    flags = [f"--ranks={entry['ranks']}", f"--resume={entry['resume']}", f"--checks={entry.get('checks', 'default')}"]
    name, *arguments = shlex.split(entry["command"])
    outcome = Project(tmp_path).command(*flags, CASES / name, *arguments)
    (results,) = outcome.cells.values()
    assert_verdicts(entry, {check: (result["status"], result["symptom"]) for check, result in results.items()})
    assert outcome.code == any(verdict != "passed" for verdict in entry["expect"].values())
