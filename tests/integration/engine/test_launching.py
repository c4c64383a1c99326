"""Ranks start as a real launcher starts them, and get large fixtures without a copy each."""

import os
import threading
import time

import numpy
import psutil
import pytest
import torch
import torch.distributed as dist
from loaders import Loader
from sessions import wait_for
from torch.utils.data import DataLoader, DistributedSampler

import pytest_dataorder as dataorder
from pytest_dataorder.launch.fork_server import Start
from pytest_dataorder.launch.fork_server_client import ForkServerClient


def test_a_plain_process_takes_the_other_branch(check_resume):
    def build(job):
        assert dist.is_initialized() == ("RANK" in os.environ) == dist.is_torchelastic_launched()
        sampler = DistributedSampler(range(32), seed=job.seed) if dist.is_initialized() else None
        return DataLoader(range(32), 4, sampler=sampler, shuffle=sampler is None)

    with pytest.raises(dataorder.ResumeFailure, match="ranks1-workers0-plain") as failure:
        check_resume(build, ranks=["plain", 1], checks="repeat")
    assert [(cell.ranks, cell.results["repeat"].symptom) for cell in failure.value.report.cells] == [
        (1, "unseeded"),
        (1, None),
    ]


@dataorder.resume_matrix(ranks="plain", checks="mid-epoch-0")
def test_a_plain_process_as_a_marked_cell(job):
    assert not dist.is_initialized()
    return Loader(job)


def test_the_schedulers_variables_stay_out(faults, monkeypatch):
    leaking = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_SIZE", "LSB_JOBID", "TORCHELASTIC_USE_AGENT_STORE")
    for name in (*leaking, "SLURM_TMPDIR"):
        monkeypatch.setenv(name, "7")

    def build(job):
        assert (os.environ.keys() & leaking, os.environ["SLURM_TMPDIR"]) == (set(), "7")
        return Loader(job)

    assert faults(build, checks="repeat") == {}


def jealous(flag):
    """Hangs for good if another run is alive."""

    def build(job):
        (own := flag / str(os.getpid())).touch()
        time.sleep(0.2)
        if any(psutil.pid_exists(int(f.name)) for f in flag.iterdir() if f != own):
            time.sleep(1000)
        return Loader(job)

    return build


def test_a_stall_beside_other_runs_is_a_note(results, tmp_path):
    found = results(jealous(tmp_path), checks=["mid-epoch-0", "mid-epoch-n"])
    assert [result.status for result in found.values()] == ["passed", "passed"]
    assert "--dataorder-serial" in found["mid-epoch-0"].notes[0]


@pytest.mark.slow
def test_one_run_at_a_time(tmp_path):
    (cell,) = dataorder.run(jealous(tmp_path), ranks=1, checks=["mid-epoch-0", "mid-epoch-n"], serial=True).cells
    assert cell.notes == []


@pytest.mark.parametrize("kind", [numpy, torch], ids=["numpy", "torch"])
def test_ranks_share_a_large_fixture_and_keep_their_writes(faults, kind):
    def build(job, data):
        before = psutil.Process().memory_full_info().uss
        assert (data[0], data[-1]) == (1, 1)
        data[0] = 2
        assert before < data.nbytes
        return Loader(job)

    assert (
        faults(build, ranks=2, checks="mid-epoch-0", arguments={"data": kind.ones(50_000_000, dtype=kind.float32)})
        == {}
    )


def test_a_fixture_that_each_rank_would_copy_is_refused_past_a_size(check_resume):
    with pytest.raises(dataorder.UsageError, match=r"`data` would be copied into each rank, 2\.1 GB in all"):
        check_resume(lambda job, data: Loader(job), ranks=10, arguments={"data": bytes(210_000_000)})


@pytest.mark.parametrize("asked_to_quit", [True, False])
def test_a_rank_that_ends_as_the_connection_closes(tmp_path, asked_to_quit):
    """The fork server removes the scratch folders only if pytest has vanished."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    client = ForkServerClient(dict(os.environ), tmp_path / "log", [str(scratch)], 60, terminal=False)
    client.send("start", Start(1, tmp_path, 0, ["sleep", "600"], dict(os.environ), str(tmp_path), None))
    rank = psutil.Process(client.receive()[2])
    server = rank.parent()

    # The server wakes up to find that it has to report the rank's end, and that nobody listens.
    server.suspend()
    assert wait_for(lambda: server.status() == psutil.STATUS_STOPPED)
    rank.kill()
    assert wait_for(lambda: rank.status() == psutil.STATUS_ZOMBIE)
    if not asked_to_quit:
        client.connection.close()
    threading.Timer(0.5, server.resume).start()
    client.close()

    assert scratch.exists() == asked_to_quit
