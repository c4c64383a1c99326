"""A loader that can be saved on some ranks and resumed on others."""

import random

import pytest
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder as dataorder

SIZE, BATCH = 64, 4
matrix = dataorder.resume_matrix(ranks=2, resume_ranks=[1, 3], resume_order=True, ids=lambda batch: batch)


class Elastic:
    """Its state counts the samples that all ranks have seen, which means the same on any layout."""

    def __init__(self, job):
        self.job, self.epoch, self.seen = job, 0, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = random.Random(f"{self.job.seed} {self.epoch}").sample(range(SIZE), SIZE)
        rest = order[self.seen :]
        rest += order[: -len(rest) % self.job.world_size]  # padding, so that no rank runs out early
        mine = rest[self.job.rank :: self.job.world_size]
        for start in range(0, len(mine), BATCH):
            self.seen += BATCH * self.job.world_size
            yield mine[start : start + BATCH]
        self.seen = 0

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]


@matrix
def test_elastic(job):
    return Elastic(job)


@pytest.mark.xfail(strict=True, reason="its position counts one rank's batches")
@matrix
def test_distributed_sampler(job):
    sampler = DistributedSampler(range(SIZE), job.world_size, job.rank, seed=job.seed)
    return StatefulDataLoader(range(SIZE), BATCH, sampler=sampler)
