"""train.py, whose verdicts come from a separate implementation. See ../cases/README.md."""

import json
import shlex

import pytest
from marks import slow
from sessions import TESTS, Project

import pytest_dataorder as dataorder

CASES = TESTS / "cases/scripts"
ENTRIES = json.loads((CASES / "verdicts.json").read_text())


def name(entry):
    return f"{entry['ranks']}{entry['command'].partition('{seed}')[2]} {entry.get('checks', '')}"


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=name)


def is_quick(entry):
    """test_costs.py has `state`, and test_kills.py `torn`. ../unit/test_judge.py tells the other faults apart."""
    return name(entry).strip() in (
        "1 --pointer --keep 1",
        "1 --fault steps-for-batches --accumulate 2",
        "1 --save-every 5 --recompute --untidy-evaluation",
    )


def assert_verdicts(entry, found):
    """`found` has a status and a symptom for each check."""
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert {check: list(found[check][: len(verdict)]) for check, verdict in expected.items()} == expected


@each([entry if is_quick(entry) else slow(entry) for entry in ENTRIES])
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
    file, *arguments = shlex.split(entry["command"])
    outcome = Project(tmp_path).command(*flags, CASES / file, *arguments)
    (results,) = outcome.cells.values()
    assert_verdicts(entry, {check: (result["status"], result["symptom"]) for check, result in results.items()})
    assert outcome.code == any(verdict != "passed" for verdict in entry["expect"].values())
