"""Holds a script to one entry of a table in ../cases/scripts. See ../cases/README.md."""

import json

from marks import slow
from sessions import TESTS

import pytest_dataorder as dataorder
from pytest_dataorder.report import costs
from pytest_dataorder.report.spelling import as_flags
from pytest_dataorder.report.terminal import explain

CASES = TESTS / "cases/scripts"


def name(entry):
    words = entry["command"].partition("{dir}")[2].replace("--seed {seed}", "").strip()
    return (
        f"{words} [{entry.get('checks', 'default')}]{' on 2' * ('ranks' in entry)}{' gpu' * ('gpu' in entry)}".strip()
    )


def entries(table, in_ci):
    found = json.loads((CASES / table).read_text())
    assert set(in_ci) <= set(map(name, found))
    return [entry if name(entry) in in_ci else slow(entry) for entry in found]


def assert_holds(entry, check_resume):
    allow = dict.fromkeys(entry["allow"].split(","), True) if "allow" in entry else {}
    options = {"ranks": entry.get("ranks", 1), "checks": entry.get("checks", "default").split(","), "allow": allow}
    options |= {"gpu": True} if entry.get("gpu") else {}
    try:
        (cell,) = check_resume(dataorder.Script(entry["command"]), **options).cells
    except dataorder.ResumeFailure as failure:
        (cell,) = failure.report.cells
    said = as_flags("\n".join([explain(cell), *cell.notes, *costs.lines(cell.to_dict())]))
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
