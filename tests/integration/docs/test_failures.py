"""Each entry of docs/failures.md: its broken lines give its symptom and message, and its fixed lines pass."""

import re

import pytest
from manual import ROOT, blocks_in, patched
from sessions import Project

from pytest_dataorder.records.symptoms import SYMPTOMS

LOOP = (ROOT / "docs/examples/failures/test_loop.py").read_text()
SCRIPT = (ROOT / "docs/examples/failures/train.py").read_text()
ENTRIES = dict(re.findall(r"^### (\S+)\n\n(.*?)(?=^#|\Z)", (ROOT / "docs/failures.md").read_text(), re.S | re.M))

SYMPTOMS_BY_CHECK = {
    "mid-epoch-n": "hang unsaveable flaky restarted wrong-epoch repeated skipped overran reshuffled values",
    "last-batch": "crash",
    "epoch-end": "ended-early",
    "repeat": "unseeded hash-seed save-disturbs",
    "partition": "uneven overlap missing diverged",
    "variety": "same-every-epoch seed-ignored cloned-rng shuffled",
    "sweep": "not-resumed",
    "state": "weights optimizer schedule gradients saved",
    "progress": "stale destroyed stuck",
    "elastic": "refused",
    "lock": "changed",
}
CHECK_OF = {symptom: check for check, symptoms in SYMPTOMS_BY_CHECK.items() for symptom in symptoms.split()}
# Some symptoms show only in another set-up of the loop. The fixed lines have to pass in that too.
SET_UPS = {
    "diverged": ("REPLICAS = 1", "REPLICAS = 2"),
    "shuffled": ("SHUFFLE = True", "SHUFFLE = False"),
    "cloned-rng": ("(ranks=2,", "(ranks=2, workers=2,"),
    "refused": ("(ranks=2,", "(ranks=2, resume_ranks=4,"),
}
ALONE = ("hang", "changed")  # these need flags of their own


def write_loop(project, name, source, checks):
    source = source.replace("(ranks=2,", f"(ranks=2, checks={checks!r},")
    project.write(f"test_{name.replace('-', '_')}.py", source, prelude="import os\n")


def write_script(project, name, source, checks):
    project.write(f"train-{name}.py", source, prelude="")
    test = f"""
    @dataorder.resume_matrix(ranks=1, checks={checks!r})
    def test_script(job):
        return dataorder.Script("train-{name}.py {{dir}}")
    """
    project.write(f"test_{name.replace('-', '_')}.py", test)


def write_broken(project, symptom):
    ((_, diff),) = blocks_in(ENTRIES[symptom])
    loop = LOOP.replace(*SET_UPS.get(symptom, ("", "")))
    if broken := patched(loop, diff, backwards=True):
        # We repeat a failing run only if it went beside another, so a flaky one needs company.
        write_loop(project, symptom, broken, [CHECK_OF[symptom], *["partition"] * (symptom == "flaky")])
    else:
        write_script(project, symptom, patched(SCRIPT, diff, backwards=True), CHECK_OF[symptom])
    if symptom in SET_UPS:
        write_loop(project, f"fixed-{symptom}", loop, CHECK_OF[symptom])


def results_of(outcome):
    """By the name that the test's file was written under."""
    cells = outcome.report["cells"]
    return {cell["nodeid"].partition(".")[0][5:].replace("_", "-"): cell["results"] for cell in cells}


def assert_is_shown(outcome, symptom):
    result = results_of(outcome)[symptom][CHECK_OF[symptom]]
    assert (result["status"], result["symptom"]) == ("failed", symptom), result["message"]
    title = ENTRIES[symptom].split("`")[1]
    assert re.search(f"^FAIL  {re.escape(title)}.* {CHECK_OF[symptom]}: {symptom}$", outcome.output, re.M)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("failures"))
    for symptom in ENTRIES.keys() - ALONE:
        write_broken(project, symptom)
    write_loop(project, "fixed-loop", LOOP, "default")
    write_script(project, "fixed-script", SCRIPT, ["sweep", "state", "progress"])
    return project.run("--dataorder-diagnose=0")


def test_every_symptom_has_an_entry():
    assert sorted(ENTRIES) == sorted(SYMPTOMS)


@pytest.mark.parametrize("symptom", [symptom for symptom in ENTRIES if symptom not in ALONE])
def test_the_broken_lines_give_the_message(outcome, symptom):
    assert_is_shown(outcome, symptom)


@pytest.mark.parametrize("name", ["loop", "script", *SET_UPS])
def test_the_fixed_lines_pass(outcome, name):
    assert {result["status"] for result in results_of(outcome)[f"fixed-{name}"].values()} == {"passed"}


def test_a_hang(tmp_path):
    project = Project(tmp_path)
    write_broken(project, "hang")
    assert_is_shown(project.run("--dataorder-timeout=4"), "hang")


def test_a_changed_order(tmp_path):
    project = Project(tmp_path)
    write_loop(project, "changed", LOOP, "lock")
    assert project.run("--dataorder-update-lock").code == 0
    write_broken(project, "changed")
    assert_is_shown(project.run("--dataorder-diagnose=0"), "changed")
