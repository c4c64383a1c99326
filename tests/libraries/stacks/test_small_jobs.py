"""Jobs on which the drivers and the launcher have to behave as the real ones do. See ../cases/README.md."""

import shutil

import pytest
from sessions import TESTS, Project


@pytest.mark.slow
def test_each_has_the_outcome_in_its_name(tmp_path):
    shutil.copy(TESTS / "cases/test_stacks.py", tmp_path)
    outcome = Project(tmp_path).run("--dataorder-diagnose=0")
    assert len(outcome.tests) == 16
    for name, (kind, text) in outcome.tests.items():
        assert kind == ("failure" if name.startswith("test_fails") else "passed"), (name, text)
    results = [result for cell in outcome.report["cells"] for result in cell["results"].values()]
    assert {result["status"] for result in results} == {"passed", "failed"}
    assert not {result["symptom"] for result in results} & {"crash", "hang"}
