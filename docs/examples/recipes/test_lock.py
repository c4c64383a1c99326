"""The order is committed in test_lock.dataorder.lock, and any change to it fails."""

from torch.utils.data import DataLoader, DistributedSampler

import pytest_dataorder as dataorder


@dataorder.resume_matrix(ranks=2, checks=["default", "lock"], ids=lambda batch: batch)
def test_order(job):
    sampler = DistributedSampler(range(64), job.world_size, job.rank, seed=job.seed)
    return DataLoader(range(64), batch_size=4, sampler=sampler)
