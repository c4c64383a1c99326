"""Sound jobs that passed at a948c2f, before samples were inferred. No guess about their samples may fail them."""

import numpy
import pytest
import torch
from marks import slow

T = torch.tensor


def own(job, size=16):
    return range(job.rank, size, job.world_size)


JOBS = {
    "step and rank": lambda job: [{"x": T([i, job.rank])} for i in range(8)],
    "rank and step": lambda job: [T([job.rank, i]) for i in range(8)],
    "as a list": lambda job: [[i, job.rank] for i in range(8)],
    "as a tuple": lambda job: [(i, job.rank) for i in range(8)],
    "as an array": lambda job: [numpy.array([i, job.rank + 100]) for i in range(8)],
    "as floats": lambda job: [T([i / 2, job.rank]) for i in range(8)],
    "as a column": lambda job: [T([[i], [job.rank]]) for i in range(8)],
    "as words": lambda job: [[f"step {i}", f"rank {job.rank}"] for i in range(8)],
    "with the seed": lambda job: [T([i, job.rank, job.seed]) for i in range(8)],
    "with the number of ranks": lambda job: [T([i, job.world_size]) for i in own(job)],
    "index and step": lambda job: [T([i, 1000 + step]) for step, i in enumerate(own(job))],
    "index and label": lambda job: [T([i, i % 3]) for i in own(job)],
    "index and rank": lambda job: [T([i, job.rank]) for i in own(job)],
    "shifted by the rank": lambda job: [T([i, i + job.rank]) for i in range(8)],
    "a rank's own numbers": lambda job: [T([i, 100 + 50 * job.rank + i]) for i in range(8)],
    "windows": lambda job: [torch.arange(i, i + 4) for i in own(job)],
    "one image": lambda job: [torch.full((3, 2, 2), float(i)) + torch.arange(3).view(3, 1, 1) for i in own(job)],
    "one-hot": lambda job: [torch.eye(16)[i] for i in own(job)],
    "fields": lambda job: [{"step": i, "rank": job.rank} for i in range(8)],
    "fields of tensors": lambda job: [{"step": T([i]), "rank": T([job.rank])} for i in range(8)],
    "fields of floats": lambda job: [{"time": T([i / 8]), "rank": T([job.rank])} for i in range(8)],
    "fields of words": lambda job: [{"step": f"step {i}", "rank": job.rank} for i in range(8)],
    "positions beside data": lambda job: [
        {"position": torch.arange(4.0) + 4 * i, "x": torch.full((4,), 0.5 + i + 100 * job.rank)} for i in range(8)
    ],
    "data of each rank's own": lambda job: [
        {"step": T([i / 8]), "x": torch.randn(1, 3, generator=torch.Generator().manual_seed(100 * job.rank + i))}
        for i in range(8)
    ],
}


IN_CI = ("step and rank", "as words", "index and label", "windows", "one image", "fields", "positions beside data")


@pytest.mark.parametrize("name", [name if name in IN_CI else slow(name) for name in JOBS])
def test_it_still_passes(check_resume, name):
    assert check_resume(JOBS[name], ranks=2).ok
