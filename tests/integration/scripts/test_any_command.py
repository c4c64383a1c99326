"""A command that runs as it is keeps every promise."""

import shutil
import signal

import pytest
from loopback import serving
from marks import slow
from sessions import TESTS, Project, wait_for

import pytest_dataorder as dataorder

# One stays a child, one leaves the session, and one is orphaned.
STRAYS = "sleep 1000 & setsid sleep 1000 & (sleep 1000 &)\n"
QUICKLY = "--checks=sweep", "--max-cuts=1", "--diagnose=0"


@pytest.fixture
def project(tmp_path):
    shutil.copy(TESTS / "support/programs/light.py", tmp_path)
    return Project(tmp_path)


def check(project, job, *flags):
    project.write("job.sh", job, prelude="")
    return project.command(*QUICKLY, *flags, "bash", "job.sh", "{dir}")


def sweep_of(outcome):
    (results,) = outcome.cells.values()
    return results["sweep"]


def test_what_it_writes_is_redirected_and_a_warning_says_what_is_real(project):
    results = project.write("results.txt", "precious", prelude="")
    job = 'export PYTHONPATH=elsewhere; echo ran > by-the-shell; python light.py "$1" logs'
    outcome = check(project, STRAYS + job)
    assert (outcome.code, results.read_text()) == (0, "precious"), outcome.output
    assert not (project.folder / "by-the-shell").exists()
    assert "send over the network is real" in outcome.output


@pytest.mark.slow
def test_its_python_programs_upload_nothing(project):
    with serving() as (port, heard):
        upload = f"import urllib.request as it; it.urlopen('http://127.0.0.1:{port}/results', b'loss')"
        outcome = check(project, f'python light.py "$1"; python -c "{upload}" || true')
    assert (outcome.code, heard) == (0, []), outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "symptom"), [("crashes", "crash"), ("hangs", "hang"), ("", None)])
def test_no_process_outlives_it(project, switch, symptom):
    outcome = check(project, f'{STRAYS} python light.py "$1" {switch}', "--timeout=6")
    assert sweep_of(outcome)["symptom"] == symptom, outcome.output
    assert not symptom or "light.py" in sweep_of(outcome)["message"]


@pytest.mark.parametrize("ending", [signal.SIGINT, slow(signal.SIGKILL)], ids=lambda ending: ending.name)
def test_it_listens_on_loopback_only_and_ends_with_us(project, ending):
    launch = "torchrun --nproc-per-node=2 --master-addr=0.0.0.0 --master-port=29500"
    project.write("job.sh", f'{STRAYS} {launch} light.py "$1" hangs', prelude="")
    process = project.start("bash", "job.sh", "{dir}", command=("-m", "pytest_dataorder"))
    assert wait_for(lambda: process.poll() is not None or len(project.scratch_paths("/cell-*/*/output/hangs-*")) == 2)
    sockets = [each for below in project.processes() for each in below.net_connections() if each.status == "LISTEN"]
    process.send_signal(ending)
    output = process.communicate(timeout=40)[0]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}, output
    project.assert_nothing_left(within=30)


@pytest.mark.parametrize("moment", ["", "/cell-*/*/output/hangs-0"], ids=["at once", "in a run"])
def test_sigterm_to_every_process_leaves_nothing(project, moment):
    """As Slurm and systemd stop a job. In a container, nothing lives on to clean up once the command has ended."""
    process = project.start("light.py", "{dir}", "hangs", command=("-m", "pytest_dataorder"))
    assert wait_for(lambda: project.scratch_paths(moment))
    project.terminate_every_process()
    process.communicate(timeout=40)
    assert (process.returncode, list(project.temporary.iterdir())) == (-signal.SIGTERM, [])
    project.assert_nothing_left(within=30)


@pytest.mark.parametrize("program", ["sbatch", slow("ssh")])
def test_work_elsewhere_is_refused(project, program):
    project.write(f"bin/{program}", f"#!/bin/sh\ntouch {project.folder}/submitted", prelude="").chmod(0o755)
    project.write("job.sh", f'{program} light.py "$1"', prelude="")
    for words in ([program, "job.sh"], ["bash", "job.sh"]):
        outcome = project.command(*words, "{dir}", PATH=f"{project.folder}/bin:/usr/bin:/bin")
        assert (outcome.code, f"`{program}` would start work elsewhere" in outcome.output) == (2, True)
    assert not (project.folder / "submitted").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "said"),
    [
        ('python light.py "$1" & wait', None),
        ('python light.py "$1" 2>&1 | tee "$1/log"', None),
        ('python -c "import torch"; exec python light.py "$1"', None),
        ('python light.py "$1" one-ahead || true', "jumps ahead"),
        ('python light.py "$1" crashes || true', "as planted"),
        ('mkdir "$1/a"; python light.py "$1/a"; python light.py "$1"', "one training run at a time"),
        ("echo no such data >&2; exit 3", "no such data"),
        ("true", "nothing trained"),
    ],
)
def test_shapes_of_a_job_file(project, job, said):
    outcome = check(project, job)
    assert (outcome.code == 0, (said or "") in outcome.output) == (said is None, True), outcome.output


@pytest.mark.parametrize("how", ["fork", slow("popen")])
@pytest.mark.parametrize("switch", [slow(""), "one-ahead"])
def test_a_script_that_starts_its_own_ranks(check_resume, how, switch):
    script = dataorder.Script(f"python {TESTS}/support/programs/launches.py {how} {{dir}} {switch}")
    known = {"sweep:skipped": "as planted"} if switch else {}
    (cell,) = check_resume(script, checks="sweep", max_cuts=1, known=known).cells
    assert (cell.ranks, cell.results["sweep"].status) == (2, "known" if switch else "passed")
