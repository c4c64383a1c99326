"""With use_stateful_dataloader=True, accelerate restores a loader's position and not its permutation."""

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

import pytest_dataorder as dataorder

SEEDABLE = {"use_stateful_dataloader": True, "use_seedable_sampler": True, "data_seed": 42}


def plain_loader():
    return DataLoader(range(64), batch_size=4, shuffle=True)


# Passes mid-epoch-0, where most hand-written tests stop, and fails the three later points.
@pytest.mark.xfail(strict=True, reason="broken on purpose")
@dataorder.resume_matrix(ranks=2, ids=lambda batch: batch)
def test_broken(job):
    torch.manual_seed(job.seed)
    accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    return accelerator.prepare(plain_loader())


# Under reseed=False a resumed run gets another job.seed, so the order cannot lean on the global seed.
@dataorder.resume_matrix(ranks=2, reseed=False, ids=lambda batch: batch)
def test_fixed(job):
    return Accelerator(dataloader_config=DataLoaderConfiguration(**SEEDABLE)).prepare(plain_loader())


# As an accelerate contributor would write it. With the rank count fixed, there is no
# one-rank run to learn an epoch's samples from, so samples= states them.
@dataorder.resume_matrix(ranks=2, reseed=False, ids=lambda batch: batch, samples=64)
def test_fixed_on_prepare_data_loader(job):
    return prepare_data_loader(plain_loader(), num_processes=2, process_index=job.rank, **SEEDABLE)
