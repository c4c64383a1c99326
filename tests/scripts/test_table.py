"""train.py, whose verdicts come from a separate implementation. See ../cases/README.md."""

import json
import shlex

import pytest
from sessions import TESTS, Project

import pytest_dataorder as dataorder

CASES = TESTS / "cases/scripts"
ENTRIES = json.loads((CASES / "verdicts.json").read_text())


def each(entries):
    def name(entry):
        return f"{entry['ranks']}{entry['command'].partition('{seed}')[2]} {entry.get('checks', '')}"

    return pytest.mark.parametrize("entry", entries, ids=name)


def is_quick(entry):
    return entry["ranks"] == 1 or (entry["ranks"] == 2 and "--fault" in entry["command"])


def assert_verdicts(entry, found):
    """`found` has a status and a symptom for each check."""
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert {check: list(found[check][: len(verdict)]) for check, verdict in expected.items()} == expected


@each([pytest.param(entry, marks=() if is_quick(entry) else pytest.mark.slow) for entry in ENTRIES])
def test_through_a_test(results, entry, monkeypatch):
    monkeypatch.chdir(CASES)
    checks = entry["checks"].split(",") if "checks" in entry else "default"
    script = dataorder.Script(entry["command"], resume=entry["resume"])
    found = results(script, ranks=entry["ranks"], checks=checks, max_cuts=6, max_states=12)  # in full below
    assert_verdicts(entry, {check: (result.status, result.symptom) for check, result in found.items()})


@pytest.mark.slow
@each(ENTRIES)
def test_through_the_command(tmp_path, entry):
    flags = [f"--ranks={entry['ranks']}", f"--resume={entry['resume']}", f"--checks={entry.get('checks', 'default')}"]
    name, *arguments = shlex.split(entry["command"])
    outcome = Project(tmp_path).command(*flags, CASES / name, *arguments)
    (results,) = outcome.cells.values()
    assert_verdicts(entry, {check: (result["status"], result["symptom"]) for check, result in results.items()})
    assert outcome.code == any(verdict != "passed" for verdict in entry["expect"].values())
