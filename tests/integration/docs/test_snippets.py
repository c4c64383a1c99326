"""The tests, commands and examples that the manual shows, run as they stand."""

import re
import shlex
import shutil

import pytest
from sessions import TESTS, Project

ROOT = TESTS.parent
# The trainers' are run in libraries/stacks/test_drivers.py, and those for contributors in test_extending.py.
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if page.stem not in ("stacks", "how-it-works")]
PRELUDE = """
import torch
from hypothesis import given, settings, strategies as st
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder as dataorder

settings.register_profile("brief", max_examples=2, derandomize=True)
settings.load_profile("brief")


def make_loader(job, size=None):
    data = range(size or 16 * job.world_size)
    return StatefulDataLoader(data, batch_size=2, sampler=DistributedSampler(data, seed=job.seed))

"""
# What would take too long, or needs other data than `make_loader` has.
SMALLER = {
    "ranks=[1, 2])": "ranks=1)",
    '["default", "sweep"]': '["sweep"], max_cuts=3',
    "ranks=1024": "ranks=3",
    "ranks=[1, 2, 3], search=100": "ranks=2, search=2",
    'batch["id"]': "batch",
    "--resume {latest:step-*}": "--resume",
    '"train.py --out {dir}': '"train.py --save-every 5 --out {dir}',
    'checks=["default", "state", "torn"]': 'checks=["state", "torn"], max_states=2',
}


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readme_runs_as_pasted_and_gives_the_tutorials_grid(tmp_path):
    project, (example,) = Project(tmp_path), snippets(ROOT / "README.md")
    project.write("test_it.py", example, prelude="")
    outcome, tutorial = project.run(), ROOT / "docs/tutorial.md"
    assert outcome.code == 0
    assert example in snippets(tutorial)
    assert re.search(r"```text\n(.*?)```", tutorial.read_text(), re.DOTALL)[1] in outcome.output


def launch_lines(page):
    blocks = re.findall(r"```(?:sh|yaml)\n(.*?)```", page.read_text(), re.DOTALL)
    return [shlex.split(line)[1:] for block in blocks for line in re.findall(r"^ *dataorder .*", block, re.M)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [words for page in [ROOT / "README.md", *PAGES] if page.stem != "gallery" for words in launch_lines(page)],
    ids=shlex.join,
)
def test_every_launch_line_runs(tmp_path, words):
    project, is_the_readmes = Project(tmp_path), words in launch_lines(ROOT / "README.md")
    script = ROOT / ("docs/examples/scripts/train.py" if is_the_readmes else "tests/support/programs/loops.py")
    project.write("train.py", script.read_text().replace('"--load"', '"--load", "--resume"'), prelude="")
    outcome = project.command(*words)
    assert outcome.code == 0, outcome.output
    if is_the_readmes:
        assert "\n".join(outcome.output.splitlines()[-4:]) in (ROOT / "README.md").read_text()


@pytest.mark.slow
def test_every_other_snippet_runs(tmp_path):
    project, expected = Project(tmp_path), 0
    shutil.copy(TESTS / "corpus/cases/scripts/train.py", tmp_path)
    for page in PAGES:
        for number, snippet in enumerate(each for each in snippets(page) if "import " not in each):
            for large, small in SMALLER.items():
                snippet = snippet.replace(large, small)
            project.write(f"test_{page.stem}_{number}.py", snippet, prelude=PRELUDE)
            expected += 1
    outcome = project.run("--dataorder-update-lock", "--dataorder-diagnose=0")
    failing = {
        cell["nodeid"].partition(".")[0]
        for cell in outcome.report["cells"]
        for each in cell["results"].values()
        if each["status"] in ("failed", "inconclusive")
    }
    assert failing == {"test_elastic_0"}  # a StatefulDataLoader's position means nothing on another layout
    assert len({cell["nodeid"].partition("::")[0] for cell in outcome.report["cells"]}) == expected


@pytest.mark.slow
def test_each_broken_example_prints_its_cause(tmp_path):
    """The suite also runs every example as an ordinary test."""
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
