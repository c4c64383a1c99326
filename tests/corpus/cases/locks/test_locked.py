"""Jobs whose batches differ between the CPU and the simulated GPU. The lock beside them was written at 7bad08a."""

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import pytest_dataorder as dataorder


def add_noise(samples):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return {"id": torch.tensor(samples), "noise": torch.rand(len(samples), device=device)}


def loader(job):
    torch.manual_seed(job.seed)
    sampler = DistributedSampler(range(32), job.world_size, job.rank, seed=job.seed)
    return DataLoader(range(32), 4, sampler=sampler, collate_fn=add_noise)


@pytest.mark.parametrize("gpu", [False, True])
@dataorder.resume_matrix(ranks=2, checks="lock", noise=False)
def test_loader(check_resume, gpu):
    check_resume(loader, gpu=gpu)


@pytest.mark.parametrize("gpu", [False, True])
@dataorder.resume_matrix(ranks=1, checks="lock")
def test_script(check_resume, gpu):
    check_resume(dataorder.Script("noisy.py {dir}"), gpu=gpu)
