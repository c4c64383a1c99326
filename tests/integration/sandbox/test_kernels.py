"""The promise about the user's files on each kind of kernel, for root and for an ordinary user."""

import json
import os
import shlex
import socket
import subprocess
import sys
import threading

import pytest
from folders import contents
from machines import machine
from marks import slow
from sessions import TESTS, Project

TABLE = json.loads((TESTS / "corpus/cases/scripts/safety.json").read_text())
QUICKLY = "--checks=sweep", "--max-cuts=1"
NATIVE = "safety.py", "native", "--out", "{dir}", "--save-every", "5", "--resume"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to another group")


def sweep_of(outcome):
    (results,) = outcome.cells.values()
    return results["sweep"]


@pytest.mark.slow
@pytest.mark.parametrize("entry", TABLE, ids=lambda entry: entry["command"])
def test_each_job_of_the_table_changes_the_users_files_without_the_plugin(user, entry):
    before, words = contents(user.folder / "mine"), shlex.split(entry["command"].replace("{dir}", "out"))
    (user.folder / "out").mkdir()
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    command = words if words[0] == "bash" else [sys.executable, *words]
    subprocess.run(command, cwd=user.folder, env=os.environ | {"PATH": path}, check=True)
    assert contents(user.folder / "mine") != before


@pytest.mark.parametrize("who", ["same", "ordinary"])
@pytest.mark.parametrize("entry", TABLE, ids=lambda entry: entry["command"])
def test_with_user_namespaces_the_job_works_and_nothing_changes(user, entry, who):
    outcome = user.check(f"--checks={entry.get('checks', 'default')}", *shlex.split(entry["command"]), user=who)
    assert (outcome.code, sweep_of(outcome)["status"], outcome.changed) == (0, "passed", []), outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("entry", json.loads((TESTS / "corpus/cases/scripts/files.json").read_text()), ids=str)
@pytest.mark.parametrize("kernel", ["overlay", "landlock", "none"])
def test_what_python_writes_is_redirected_on_every_kernel(user, entry, kernel):
    outcome = user.check(*shlex.split(entry["command"]), kernel=kernel, user="ordinary")
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


@pytest.mark.parametrize(
    ("command", "path"),
    [
        (NATIVE, "mine/kept.txt"),
        (("safety.py", "unpacks", *NATIVE[2:]), "mine/kept.txt"),
        (("bash", "safety.sh", "{dir}"), "mine/logs"),
    ],
    ids=["native", "subprocess", "shell"],
)
@pytest.mark.parametrize("who", ["same", slow("ordinary")])
def test_with_landlock_alone_nothing_changes_and_the_path_is_named(user, command, path, who):
    outcome = user.check(*QUICKLY, *command, kernel="landlock", user=who)
    assert (outcome.code, sweep_of(outcome)["status"], outcome.changed) == (1, "inconclusive", []), outcome.output
    assert f"the sandbox refused a write to {path}" in outcome.output
    assert "the bug is in the script" not in outcome.output


def test_a_refusal_that_the_job_survives_is_a_warning_and_hides_no_bug(user):
    user.script("import os; os.system('echo started > status.txt')")
    correct = user.check(*QUICKLY, "job.py", "{dir}", kernel="landlock")
    assert (correct.code, correct.changed) == (0, []), correct.output
    assert "sandbox kept a program from using status.txt" in correct.output
    broken = user.check(*QUICKLY, "job.py", "{dir}", "one-ahead", kernel="landlock")
    assert sweep_of(broken)["symptom"] == "skipped"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "said"),
    [
        ('python light.py "$1" > train.log; echo done', "the sandbox refused a write to train.log"),
        (
            'test -e "$1/started" && ! test -e place && rm "$1"/*; touch place "$1/started"; python light.py "$1"',
            "sandbox kept a program from using place",
        ),
    ],
    ids=["no training", "no resume"],
)
def test_a_shell_script_that_goes_on_after_a_refusal_is_not_blamed(user, job, said):
    user.write("job.sh", job)
    assert user.check(*QUICKLY, "bash", "job.sh", "{dir}").code == 0
    outcome = user.check(*QUICKLY, "bash", "job.sh", "{dir}", kernel="landlock")
    assert (sweep_of(outcome)["status"], outcome.changed) == ("inconclusive", []), outcome.output
    assert said in sweep_of(outcome)["message"]


def test_a_file_that_only_python_can_see_is_named(user):
    user.script("import subprocess; open('words.txt', 'w').close(); subprocess.run(['cat', 'words.txt'], check=True)")
    outcome = user.check(*QUICKLY, "job.py", "{dir}", kernel="landlock")
    assert (sweep_of(outcome)["status"], outcome.changed) == ("inconclusive", [])
    assert "the sandbox hides words.txt" in outcome.output


def test_with_neither_a_shell_command_is_refused_before_it_starts(user):
    user.write("job.sh", 'touch started; python light.py "$1"')
    refused = user.check(*QUICKLY, "bash", "job.sh", "{dir}", kernel="none")
    assert (refused.code, refused.changed) == (2, []), refused.output
    assert "pass --unconfined" in refused.output
    allowed = user.check(*QUICKLY, "--unconfined", "bash", "job.sh", "{dir}", kernel="none")
    assert (allowed.code, allowed.changed) == (0, ["project/started"]), allowed.output


def test_with_neither_a_python_job_is_warned_of_before_its_first_run(user):
    user.script("import time; time.sleep(1000)")
    project = Project(user.folder, machine("none"))
    process = project.start("job.py", "{dir}", command=("-m", "pytest_dataorder"))
    first_line = process.stdout.readline()
    process.terminate()
    process.communicate()
    assert "Native code and other programs can change your files" in first_line
    project.assert_nothing_left(within=30)


@pytest.mark.slow
def test_unconfined_turns_off_no_protection_that_the_kernel_has(user):
    outcome = user.check(*QUICKLY, "--unconfined", "bash", "safety.sh", "{dir}")
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


@pytest.mark.parametrize("launch", ["fork", slow("spawn"), slow("torchrun")])
@pytest.mark.parametrize("who", [slow("same"), "ordinary"])
def test_the_ranks_of_a_run_see_each_others_changes(user, launch, who):
    user.script("""
        import os, time
        if os.environ["RANK"] == "0":
            time.sleep(0.2)
            assert os.system("rm mine/kept.txt") == 0 or os.listdir(os.sys.argv[1])
        while os.path.exists("mine/kept.txt"):
            time.sleep(0.01)
    """)
    outcome = user.check(*QUICKLY, "--ranks=2", f"--launch={launch}", "--timeout=20", "job.py", "{dir}", user=who)
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


@pytest.mark.parametrize("who", [slow("same"), "ordinary"])
def test_a_restart_finds_what_a_shell_removed_and_wrote_before_it(user, who):
    user.write("logs/old.log", "the user's")
    user.script("""
        import os, sys
        if os.listdir(sys.argv[1]):
            assert (os.listdir("logs"), os.listdir("mine")) == (["new.log"], [])
        else:
            assert os.listdir("logs") != [] and os.listdir("mine") == ["kept.txt"]
            assert os.system("rm -r logs mine/kept.txt && mkdir logs && touch logs/new.log") == 0
    """)
    outcome = user.check("--checks=sweep,twice", "job.py", "{dir}", user=who)
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


@needs_root
def test_in_a_project_of_another_group(user):
    """The overlay cannot change such files. Python code still can, and any program can add new ones."""
    user.script("""
        import os, pathlib
        pathlib.Path("mine/kept.txt").write_text("new")
        assert pathlib.Path("mine/kept.txt").read_text() == "new"
        assert os.system("touch new.log mine/new.log") == 0
    """)
    works = user.check(*QUICKLY, "job.py", "{dir}", user="ordinary", team_folder=user.folder)
    assert (works.code, works.changed) == (0, []), works.output
    refused = user.check(*QUICKLY, *NATIVE, user="ordinary", team_folder=user.folder)
    assert (sweep_of(refused)["status"], refused.changed) == ("inconclusive", [])
    assert "the sandbox refused a write to mine/kept.txt" in refused.output


@pytest.mark.slow
def test_a_job_still_reaches_a_local_service_through_its_socket(user):
    user.script("import socket; client = socket.socket(socket.AF_UNIX); client.connect('rows.sock'); client.recv(1)")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(user.folder / "rows.sock"))
        server.listen()
        threading.Thread(target=lambda: [server.accept()[0].close() for _ in range(2)], daemon=True).start()
        outcome = user.check("--checks=repeat", "job.py", "{dir}")
    assert outcome.code == 0, outcome.output


@pytest.mark.slow
def test_a_path_with_commas_colons_and_spaces(user):
    user.folder = user.folder.rename(user.top / "project, v2: new")
    outcome = user.check(*QUICKLY, *NATIVE, user="ordinary")
    assert outcome.code == 0, outcome.output
    assert [path for path in outcome.changed if "mine" in path] == []
