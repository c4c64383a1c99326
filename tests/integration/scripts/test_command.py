"""The `dataorder` command, in a process of its own."""

import json
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest
from sessions import TESTS, Project, wait_for

LOOP = ["--resume", "--load {latest:step-*}", "loops.py", "--out", "{dir}", "--seed", "{seed}"]

LOCK = TESTS / "integration/scripts/format-1/loops.dataorder.lock"


@pytest.fixture
def project(tmp_path):
    shutil.copy(TESTS / "support/programs/loops.py", tmp_path)
    return Project(tmp_path)


def test_a_pass_with_reports_and_a_lock(project):
    outcome = project.command("--ranks=1,2", "--checks=sweep,lock", "--update-lock", "--report=r.html", *LOOP)
    assert outcome.code == 0
    assert list(outcome.cells) == ["loops.py[ranks1-workers0]", "loops.py[ranks2-workers0]"]
    assert "after a restart from 7 checkpoints" in outcome.output
    assert re.search("^loops.py: 1 to 2 ranks, DDP", outcome.output, re.M)
    assert re.fullmatch(r"1 warning, 4 passed in \d+ s", outcome.output.splitlines()[-1])
    assert "loops.py[ranks2-workers0]" in (project.folder / "r.html").read_text()
    written, stored = (json.loads(each.read_text())["cells"] for each in (project.folder / LOCK.name, LOCK))
    assert {name: cell["epochs"] for name, cell in written.items()} == {
        name: cell["epochs"] for name, cell in stored.items()
    }


@pytest.mark.slow
def test_a_stored_lock_passes_until_the_order_changes(project):
    lock = Path(shutil.copy(LOCK, project.folder))
    written = lock.read_text()
    assert project.command("--checks=lock", *LOOP).code == 0
    changed = project.command("--checks=lock", "--seed=1", *LOOP)
    assert (changed.code, ": changed" in changed.output, lock.read_text()) == (1, True, written)


@pytest.mark.slow
def test_a_failure_passes_once_it_is_known(project):
    command = ["--diagnose=0", "--checks=sweep", *LOOP[:2], "-m", "loops", *LOOP[3:], "one-ahead"]
    outcome = project.command(*command)
    assert (outcome.code, outcome.output.count("jumps ahead by 1 batch")) == (1, 1)
    again = project.command("--known", "sweep:skipped=as planted", *command)
    assert (again.code, again.output.splitlines()[-1].startswith("1 expected failure, 0 passed")) == (0, True)


# Each restart waits, so the test knows in which phase its Ctrl-C arrives.
WAITS = """
import runpy, sys
if "--load" in sys.argv:
    open(f"{sys.argv[2]}/waits", "w").close()
    time.sleep(600)
runpy.run_path("loops.py", run_name="__main__")
"""


def test_ctrl_c_prints_what_is_known(project):
    project.write("waits.py", WAITS)
    process = project.start(*LOOP[:2], "waits.py", *LOOP[3:], command=("-m", "pytest_dataorder"))
    assert wait_for(lambda: project.scratch_paths("/*/*/*/waits"))
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    project.assert_nothing_left(within=30)
    assert process.returncode == 130
    assert re.search(r"Interrupted after \d+ runs, while checking.\nSo far there is no difference in repeat", output)


def test_a_slow_launch_is_named_first_with_a_faster_command_that_works(project):
    project.write("job.sh", f'{sys.executable} -u loops.py --out "$1"', prelude="")
    outcome = project.command("--checks=repeat", "bash", "job.sh", "{dir}")
    before, _, _ = outcome.output.partition("job.sh: 1 rank")
    (faster,) = re.findall("^    (.*)", before, re.M)
    assert ("That makes the check slow" in before, faster) == (True, "python loops.py --out {dir}")
    again = project.command("--checks=repeat", *shlex.split(faster))
    assert (again.code, "check slow" in again.output) == (0, False)


@pytest.mark.slow
def test_the_report_plots_the_state(project):
    shutil.copy(TESTS / "corpus/cases/scripts/train.py", project.folder)
    words = ["--resume=--resume", "train.py", "--out={dir}", "--save-every=9", "--fault=no-scheduler"]
    outcome = project.command("--checks=state", "--report=r.html", *words)
    ((rate, norm),) = [results["state"]["curves"] for results in outcome.cells.values()]
    assert (rate["title"], rate["cut"], norm["cut"]) == ("the learning rate of group 0", 9, 9)
    assert (rate["reference"][10], rate["resumed"][1]) == ([11, 0.01 * (10 / 30)], [11, 0.01 * (1 / 30)])
    assert (project.folder / "r.html").read_text().count("<polyline") == 4


def test_a_long_script_is_cut_at_the_same_batch_on_any_machine(project):
    outcome = project.command("--epoch-timeout=1", "--checks=sweep", *LOOP, "--epochs=1000000")
    assert (outcome.code, "only its first 21 batches were checked" in outcome.output) == (0, True)


@pytest.mark.slow
def test_a_long_script_without_a_checkpoint_is_refused(project):
    outcome = project.command("--epoch-timeout=2", *LOOP, "--epochs=1000000", "--save-every=100000000")
    assert (outcome.code, "shrink it" in outcome.output) == (2, True)


@pytest.mark.slow
def test_ids_by_name_and_a_report_in_markdown(project):
    project.write("names.py", "def first(batch): return [round(float(row[0]), 2) for row in batch['input']]", "")
    outcome = project.command("--ids=names:first", "--checks=sweep", "--steps=9", "--report=r.md", *LOOP, "one-ahead")
    page = (project.folder / "r.md").read_text()
    assert (outcome.code, "**" in page, "jumps ahead" in page) == (1, True, True)
    assert re.search(r"expected  samples \[-?\d\.\d\d?, ", page)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give a command"),
        (["--restart=loops.py --out real", "loops.py", "--out", "{dir}"], "has no {dir}"),
        (["absent.py", "{dir}"], "there is no script"),
        (["--ranks=two", *LOOP], "takes N,..., not 'two'"),
        (["--ranks=0", *LOOP], "from 1 up"),
        (["--checks=swep", *LOOP], "did you mean 'sweep'"),
        (["--allow=value", *LOOP], "did you mean 'values'"),
        (["--report=out.txt", *LOOP], "has to end in .json, .html or .md"),
        (["--ids=absent:first", *LOOP], "there is no module absent"),
        (["srun", "python", "loops.py", "{dir}"], "would start work elsewhere"),
        (["--update-lock", *LOOP], "needs the lock check"),
        (["--rank=2", *LOOP], "unrecognized arguments"),
    ],
)
def test_misuse(project, words, said):
    outcome = project.command(*words)
    assert (outcome.code, said in outcome.output, "Traceback" in outcome.output) == (2, True, False)
