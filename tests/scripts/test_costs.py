"""costs.py: what a restart costs. See ../cases/README.md."""

import json

import pytest
from marks import slow
from sessions import TESTS

import pytest_dataorder as dataorder
from pytest_dataorder.render import costs
from pytest_dataorder.render.terminal import explain

CASES = TESTS / "cases/scripts"
IN_CI = (
    "--new-draws --fault no-shadow [default,state]",
    "--fault sorted-by-name [sweep,progress]",
    "--old-draws --shuffle [default]",
)


def name(entry):
    return f"{entry['command'].partition('{dir}')[2]} [{entry.get('checks', 'default')}]".strip()


ENTRIES = [entry if name(entry) in IN_CI else slow(entry) for entry in json.loads((CASES / "costs.json").read_text())]


@pytest.mark.parametrize("entry", ENTRIES, ids=name)
def test_the_table(check_resume, monkeypatch, entry):
    monkeypatch.chdir(CASES)
    allow = dict.fromkeys(entry["allow"].split(","), True) if "allow" in entry else {}
    try:
        checks = entry.get("checks", "default").split(",")
        (cell,) = check_resume(dataorder.Script(entry["command"]), ranks=1, checks=checks, allow=allow).cells
    except dataorder.ResumeFailure as failure:
        (cell,) = failure.report.cells
    said = "\n".join([explain(cell), *cell.notes, *costs.lines(cell.to_dict(), as_flags=True)])
    found = {check: [result.status, result.symptom] for check, result in cell.results.items()}
    found["*"] = ["passed" if cell.ok else "failed"]
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert {check: found[check][: len(verdict)] for check, verdict in expected.items()} == expected, said
    failures = [result for result in cell.results.values() if not result.ok]
    assert not [result for result in failures if result.symptom in ("crash", "hang")], said
    observed = {"harmless": all(result.harmless for result in failures), "noted": bool(cell.notes)}
    assert {key: entry.get(key, value) for key, value in observed.items()} == observed, said
    assert [words for words in entry.get("says", ()) if words not in said] == [], said
