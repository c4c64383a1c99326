"""steps.py and parallel.py: training steps of many shapes, and ranks that share one model."""

import pytest
from tables import CASES, assert_holds, entries, name

IN_CI = (
    "plain --fault labels [default]",
    "prompt [default]",
    "saliency [default]",
    "functional --fault starts-over [default]",
    "gan --fault no-critic [default,state]",
    "augmented-stream --fault not-split [default] on 2",
    "pipeline [default] on 2",
    "tensor [default] on 2",
)


@pytest.mark.parametrize("entry", entries("steps.json", IN_CI), ids=name)
def test_the_table(check_resume, monkeypatch, entry):
    monkeypatch.chdir(CASES)
    assert_holds(entry, check_resume)
