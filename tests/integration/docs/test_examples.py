"""The four examples print their true causes. The suite runs every example as an ordinary test, too."""

import shutil

import pytest
from sessions import TESTS, Project


@pytest.mark.slow
def test_each_broken_example_prints_its_cause(tmp_path):
    for example in (TESTS.parent / "docs/examples").glob("test_*.py"):
        shutil.copy(example, tmp_path)
    shutil.copytree(TESTS.parent / "docs/examples/scripts", tmp_path / "scripts")
    outcome = Project(tmp_path).run("--runxfail", "-k", "broken")
    first, second, third, fourth = (cell["results"] for cell in outcome.report["cells"])

    assert first["mid-epoch-n"]["symptom"] == "wrong-epoch"
    assert "set_epoch reaches loader.batch_sampler.batch_sampler.sampler; SkipBatchSampler hides it" in outcome.output
    points = ("mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end")
    assert [second[point]["status"] for point in points] == ["passed", "failed", "failed", "failed"]
    assert "not the generator behind the permutation" in second["mid-epoch-n"]["causes"][0]
    assert "use_seedable_sampler=True" in outcome.output
    assert third["repeat"]["symptom"] == "unseeded"
    assert "global generator of torch, which nothing has seeded" in outcome.output
    assert "RandomSampler always gives the same permutation" in fourth["sweep"]["causes"][0]
    assert "pytest_dataorder/" not in outcome.output
