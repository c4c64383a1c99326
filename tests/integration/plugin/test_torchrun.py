import sys

import pytest

SOURCE = """
import psutil

@dataorder.resume_matrix(ranks=2, checks="mid-epoch-0")
def test(job):
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "mine"
    assert os.environ["LOCAL_WORLD_SIZE"] == os.environ["PER_MACHINE"]
    assert os.environ["PYTHONHASHSEED"] in "01"
    for process in (psutil.Process(), psutil.Process().parent()):
        assert {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"} <= {"127.0.0.1"}
    if job.rank == 1 and job.resume_from and os.environ.get("HANG"):
        time.sleep(600)
    return (Restarting if job.rank else Loader)(job)
"""

# Two agents stand in for two machines. They meet in a file, since a TCP store listens on every interface.
TWO_AGENTS = """
export GLOO_SOCKET_IFNAME=lo TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
agent() {
    "$PYTHON" -m torch.distributed.run --nnodes=2 --nproc-per-node=$(($1 / 2)) --local-addr=127.0.0.1 \\
        --rdzv-backend=c10d --rdzv-conf=store_type=file --rdzv-endpoint="$2.rendezvous" "$2"
}
agent "$@" & agent "$@" && wait $!
"""


@pytest.fixture
def torchrun(project):
    project.write("test_it.py", SOURCE)
    options = ["--dataorder-launch=torchrun", "--dataorder-diagnose=0"]
    return lambda *more, **variables: project.run(
        *options, *more, CUDA_VISIBLE_DEVICES="mine", PYTHON=sys.executable, **variables
    )


def test_the_default_command(project, torchrun):
    project.write("test_it.py", SOURCE.replace('ranks=2, checks="mid-epoch-0"', 'ranks=1, checks="repeat"'))
    outcome = torchrun(PER_MACHINE="1")
    assert outcome.tests["test[ranks1-workers0]"][0] == "passed", outcome.output


@pytest.mark.slow
def test_two_agents_and_a_shared_folder(project, torchrun):
    project.write("launch.sh", TWO_AGENTS, prelude="")
    (shared := project.folder / "shared folder").mkdir()
    outcome = torchrun(
        "--dataorder-torchrun-command=sh launch.sh {ranks} {script}",
        f"--dataorder-shared-dir={shared}",
        PER_MACHINE="1",
    )
    assert "rank 1 goes back by 3 batches, to the start of epoch 0" in outcome.failure("test")
    assert list(shared.iterdir()) == []


@pytest.mark.slow
def test_a_hang(torchrun):
    text = torchrun("--dataorder-timeout=10", PER_MACHINE="2", HANG="1").failure("test")
    assert "rank 1 made no progress" in text
    assert "test_it.py" in text


def test_a_command_that_starts_no_rank(torchrun):
    assert "cannot run no-such-launcher" in torchrun("--dataorder-torchrun-command=no-such-launcher {script}").failure(
        "test"
    )
