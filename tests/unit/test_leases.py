"""Which GPUs, cores and memory the runs may use."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sessions import SUPPORT

from pytest_dataorder import UsageError
from pytest_dataorder.launch import container, gpus
from pytest_dataorder.launch.gpus import Gpu, Leases

GB = 10**9
MACHINE = """\
0, GPU-aaaa, 900, NVIDIA H100 80GB HBM3
1, GPU-bbbb, 80000, NVIDIA H100 80GB HBM3
2, GPU-cccc, 60000, NVIDIA H100 80GB HBM3
3, GPU-dddd, 45000, NVIDIA A40"""


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setenv("PATH", str(SUPPORT / "imitated_gpus"))
    monkeypatch.setenv("IMITATED_GPUS", MACHINE)
    monkeypatch.setattr(gpus, "torch_has_cuda", lambda: True)


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        (None, ["1", "2"]),  # one is busy, and one is of another model
        ("0", ["0"]),
        ("2, 1", ["2", "1"]),
        ("GPU-cc", ["GPU-cc"]),
        ("2,-1,1", ["2"]),
        ("MIG-1234,MIG-5678", ["MIG-1234"]),
    ],
)
def test_only_visible_and_idle_gpus_of_one_model_are_used(machine, visible, names):
    assert [gpu.name for gpu in gpus.find(visible)] == names


@pytest.mark.parametrize(
    ("rows", "visible", "has_cuda", "cause"),
    [
        (MACHINE, "", True, "CUDA_VISIBLE_DEVICES='' hides all"),
        (MACHINE, "7", True, "CUDA_VISIBLE_DEVICES='7' hides all"),
        (MACHINE, None, False, "needs a CUDA build of torch"),
        ("NVIDIA-SMI has failed", None, True, "lists none, saying 'NVIDIA-SMI has failed'"),
    ],
)
def test_no_gpu_is_an_error_that_names_the_cause(machine, monkeypatch, rows, visible, has_cuda, cause):
    monkeypatch.setenv("IMITATED_GPUS", rows)
    monkeypatch.setattr(gpus, "torch_has_cuda", lambda: has_cuda)
    with pytest.raises(UsageError, match=cause):
        gpus.find(visible)


def test_torchs_build_is_known_without_importing_it():
    import torch

    assert gpus.torch_has_cuda() == torch.backends.cuda.is_built()


def leases_of(*free):
    return Leases([Gpu(str(index), size * GB, "H100") for index, size in enumerate(free)])


def test_the_first_run_goes_alone():
    assert not leases_of(80, 80).has_room(1, [("0",)])


def test_runs_share_a_gpu_as_far_as_its_memory_allows():
    leases = leases_of(80)
    leases.learn(18 * GB)
    assert [leases.has_room(2, [("0", "0")] * running) for running in (1, 2)] == [True, False]


@given(st.lists(st.integers(40, 80), min_size=1, max_size=8), st.lists(st.integers(1, 8), max_size=20))
def test_no_gpu_is_overbooked_and_ranks_share_one_only_if_they_must(free, requests):
    leases, running = leases_of(*free), []
    leases.learn(10 * GB)
    for ranks in requests:
        if leases.has_room(ranks, running):
            running.append(leases.choose(ranks, running))
            assert len(set(running[-1])) == min(ranks, len(free))
    for index, size in enumerate(free):
        assert 10 * sum(lease.count(str(index)) for lease in running) <= size


VERSION_2 = {
    "proc/self/cgroup": "0::/pods/ours\n",
    "sys/fs/cgroup/pods/cpu.max": "250000 100000\n",
    "sys/fs/cgroup/pods/ours/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pods/ours/memory.max": "max\n",
    "sys/fs/cgroup/pods/memory.max": "8000\n",
    "sys/fs/cgroup/pods/memory.current": "7000\n",
    "sys/fs/cgroup/pods/memory.stat": "anon 4000\nactive_file 1000\ninactive_file 2000\n",
}
# Docker mounts the container's own cgroup at the top, whatever its path.
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "250000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "8000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "7000\n",
    "sys/fs/cgroup/memory/memory.stat": "total_active_file 1000\ntotal_inactive_file 2000\n",
}
NO_QUOTA = VERSION_1 | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}


@pytest.mark.parametrize(
    ("files", "limits"),
    [(VERSION_2, (2.5, 4000)), (VERSION_1, (2.5, 4000)), (NO_QUOTA, (math.inf, 4000)), ({}, (math.inf, math.inf))],
)
def test_the_limits_of_a_container(tmp_path, files, limits):
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert (container.cores(tmp_path), container.free_memory(tmp_path)) == limits
