"""Lightning imports mpi4py if it is installed, which starts Open MPI. That has to be on this machine."""

import subprocess
import sys

import pytest
from machines import machine
from sessions import TESTS, Project, wait_for

SCRIPT = TESTS / "support/programs/with_lightning.py"


@pytest.fixture(autouse=True)
def open_mpi():
    version = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.Get_library_version())"
    assert "Open MPI" in subprocess.check_output([sys.executable, "-c", version], text=True)


@pytest.mark.parametrize("kernel", ["overlay", "landlock"])
@pytest.mark.parametrize(("switches", "status"), [((), "passed"), (("mid-epoch",), "failed")])
def test_a_lightning_script_gets_its_verdict(tmp_path, kernel, switches, status):
    outcome = Project(tmp_path, machine(kernel)).command("--diagnose=0", SCRIPT, "{dir}", "cpu", *switches)
    (results,) = outcome.cells.values()
    assert (results["sweep"]["status"], results["repeat"]["status"]) == (status, "passed"), outcome.output
    assert results["sweep"]["symptom"] != "crash"


def test_it_starts_in_a_program_without_a_network(tmp_path):
    project = Project(tmp_path)
    starts = "import os, sys; assert os.system(f'{sys.executable} -c \"from mpi4py import MPI\"') == 0\n"
    project.write("job.py", starts + (TESTS / "support/programs/light.py").read_text(), prelude="")
    outcome = project.command("--checks=repeat", "job.py", "{dir}")
    assert outcome.code == 0, outcome.output


def test_it_listens_on_loopback_only(tmp_path):
    project = Project(tmp_path)
    project.write("job.py", "from mpi4py import MPI\n" + (TESTS / "support/programs/light.py").read_text(), prelude="")
    process = project.start("job.py", "{dir}", "hangs", command=("-m", "pytest_dataorder"))
    assert wait_for(lambda: process.poll() is not None or project.scratch_paths("/cell-*/*/output/hangs-0"))
    sockets = [socket for below in project.processes() for socket in below.net_connections()]
    has_ended = process.poll() is not None
    process.terminate()
    output = process.communicate(timeout=40)[0]
    assert not has_ended, output
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} <= {"127.0.0.1"}
    project.assert_nothing_left(within=30)
