"""A command without {dir} gets its true verdict, whatever its folder holds, and that folder stays as it was."""

import runpy
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from folders import contents
from machines import machine
from marks import slow
from sessions import TESTS, Project

import pytest_dataorder as dataorder

PROGRAM = TESTS / "support/programs/own_folder.py"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def train_for_real(words):
    with mock.patch.object(sys, "argv", ["", *shlex.split(words)]), torch.random.fork_rng():
        runpy.run_path(str(PROGRAM))


def sweep(results, project, words, resume=""):
    before = contents(project)
    result = results(dataorder.Script(f"python {PROGRAM} {words}", resume=resume), checks="sweep")["sweep"]
    assert contents(project) == before
    return result


EARLIER_RUNS = {
    "none": None,
    "half done": "steps=6",
    "one save to go": "steps=9",
    "done": "steps=12",
    "far longer": "steps=330",  # more files than we would scan in a new folder
    "another model": "width=2",
}
IN_CI = {("files", "done"), ("folders", "one save to go"), ("in-place", "half done"), ("here", "another model")}
CASES = [(layout, earlier) for layout in ("files", "folders", "in-place", "here") for earlier in EARLIER_RUNS]


@pytest.mark.parametrize(("layout", "earlier"), [case if case in IN_CI else slow(*case) for case in CASES])
def test_the_verdict_is_that_of_a_fresh_start(results, project, layout, earlier):
    if EARLIER_RUNS[earlier]:
        train_for_real(f"{layout} {EARLIER_RUNS[earlier]}")
    correct = sweep(results, project, layout)
    assert (correct.status, correct.evidence.restarts) == ("passed", 3), correct.message
    assert sweep(results, project, f"{layout} one-ahead").symptom == "skipped"


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [("folders", "step*"), slow("folders", "runs/step-*"), slow("files", "*.pt"), slow("in-place", "last.pt")],
)
def test_latest_looks_among_what_the_job_saved(results, project, layout, pattern):
    train_for_real(f"{layout} steps=30")
    resume = f"from={{latest:{pattern}}}"
    assert sweep(results, project, f"{layout} only-when-told", resume).status == "passed"
    assert sweep(results, project, f"{layout} only-when-told one-ahead", resume).symptom == "skipped"


@pytest.mark.slow
def test_a_pattern_that_never_matches_says_what_was_saved(results, project):
    result = sweep(results, project, "files only-when-told", "from={latest:*.ckpt}")
    assert f"never matches: the job saves {project}/runs/step-" in result.headline


@pytest.mark.parametrize("pretrained", ["runs/step-3.pt", slow("base/step-3.pt")])
def test_an_input_that_is_named_like_a_save_stays_visible(results, project, pretrained):
    train_for_real(f"files steps=3 out={Path(pretrained).parent}")
    assert sweep(results, project, f"files pretrained={pretrained}").status == "passed"


@pytest.mark.slow
def test_a_job_that_loads_and_never_saves_is_asked_for_a_folder(results, project):
    train_for_real("files steps=3 out=base")
    result = sweep(results, project, "files pretrained=base/step-3.pt steps=2")
    assert (result.status, "base/step-3.pt. If it resumed from that, pass {dir}" in result.message) == (
        "inconclusive",
        True,
    )


@pytest.mark.slow
def test_rotation_deletes_none_of_the_users_checkpoints(results, project):
    train_for_real("files steps=6")
    assert sweep(results, project, "files rotates").status == "passed"


@pytest.mark.slow
def test_checkpoints_in_shared_memory_are_safe_too(results):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        train_for_real(f"files steps=6 out={folder}")
        assert sweep(results, Path(folder), f"files out={folder}").status == "passed"


@pytest.mark.parametrize(
    ("kernel", "flags", "code", "said"),
    [
        slow("overlay", [], 0, "they are unchanged"),
        slow("landlock", [], 0, "they are unchanged"),
        ("none", [], 2, "could change your real checkpoints"),
        slow("none", ["--unconfined"], 0, "they are unchanged"),
    ],
)
def test_on_each_kernel(project, kernel, flags, code, said):
    shutil.copy(PROGRAM, project)
    train_for_real("folders")
    before = contents(project / "runs")
    outcome = Project(project, machine(kernel)).command(*flags, "--diagnose=0", "python", PROGRAM.name, "folders")
    assert (outcome.code, said in outcome.output, contents(project / "runs")) == (code, True, before), outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "code"), [("", 0), ("one-ahead", 1)])
def test_a_shell_script(project, switch, code):
    (project / "job.sh").write_text(f'mkdir -p runs; ls runs > runs.txt; python {PROGRAM} folders "$@"\n')
    train_for_real("folders")
    before = contents(project / "runs")
    outcome = Project(project).command("--checks=sweep", "--max-cuts=1", "--diagnose=0", "bash", "job.sh", switch)
    assert (outcome.code, contents(project / "runs")) == (code, before), outcome.output


def test_it_can_start_another_program(results, project):
    """Many scripts ask git for their commit. So does `preempt` start a program, to send its signal."""
    starts_one = "import subprocess\nsubprocess.run(['echo', 'hello'], stdout=subprocess.DEVNULL, check=True)\n"
    (project / "train.py").write_text(starts_one + PROGRAM.read_text())
    found = results(dataorder.Script("python train.py files"), checks=["sweep", "preempt"])
    assert [result.status for result in found.values()] == ["passed", "passed"], found["sweep"].message
    assert "was killed by SIGTERM" in found["preempt"].headline


def test_a_job_that_loads_and_saves_nothing_is_not_said_to_have_loaded_a_file(results, project):
    result = sweep(results, project, "files steps=2")
    assert (result.status, "loaded" in result.message) == ("inconclusive", False), result.message


@pytest.mark.parametrize("words", ["here", "folders out=exp1/v2", slow("folders out={dir}/version_0")])
def test_an_old_checkpoint_is_found_whatever_numbers_its_folders_have(results, project, monkeypatch, words):
    (project / "run7").mkdir()
    monkeypatch.chdir(project / "run7")

    def progress(switch):
        return results(dataorder.Script(f"python {PROGRAM} {words} steps=15 {switch}"), checks="progress")["progress"]

    assert progress("sorts-by-name").symptom == "stale"
    assert progress("").symptom == "stuck"  # the only bug that is left: it does not save atomically


def test_latest_finds_a_checkpoint_that_a_kill_left_empty(results):
    script = dataorder.Script(f"python {PROGRAM} here only-when-told steps=4", resume="from={latest:step-*}")
    torn = results(script, checks="torn")["torn"]
    assert [warning.kind() for warning in torn.warnings] == ["refuses-torn-checkpoint"]
