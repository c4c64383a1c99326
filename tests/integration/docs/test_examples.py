"""What the README's first command shows. The suite also runs each of these examples as an ordinary test."""

import shutil

import pytest
from manual import ROOT
from sessions import Project


@pytest.mark.slow
def test_each_broken_example_prints_its_cause(tmp_path):
    for example in (ROOT / "docs/examples").glob("test_*.py"):
        shutil.copy(example, tmp_path)
    shutil.copytree(ROOT / "docs/examples/scripts", tmp_path / "scripts")
    outcome = Project(tmp_path).run("--runxfail", "-k", "broken")
    first, second, third, fourth = (cell["results"] for cell in outcome.report["cells"])

    assert first["mid-epoch-n"]["symptom"] == "wrong-epoch"
    assert "loader.batch_sampler.batch_sampler.sampler. SkipBatchSampler hides it" in first["mid-epoch-n"]["causes"][0]
    points = ("mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end")
    assert [second[point]["status"] for point in points] == ["passed", "failed", "failed", "failed"]
    assert outcome.output.count("Set use_seedable_sampler=True") == 1
    assert third["repeat"]["symptom"] == "unseeded"
    assert "global RNG of torch, which nothing has seeded" in outcome.output
    assert "RandomSampler always gives the same permutation" in fourth["sweep"]["causes"][0]
    assert "pytest_dataorder/" not in outcome.output
