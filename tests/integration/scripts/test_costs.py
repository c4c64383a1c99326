"""costs.py: what a restart costs."""

import pytest
from tables import CASES, assert_holds, entries, name

IN_CI = (
    "--new-draws --fault no-shadow [default,state]",
    "--fault sorted-by-name [sweep,progress]",
    "--old-draws --shuffle [default]",
)


@pytest.mark.parametrize("entry", entries("costs.json", IN_CI), ids=name)
def test_the_table(check_resume, monkeypatch, entry):
    monkeypatch.chdir(CASES)
    assert_holds(entry, check_resume)
