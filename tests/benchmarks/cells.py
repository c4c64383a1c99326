"""The cells that run.py times."""

import time

import pytest
import torch
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder as dataorder

again = pytest.mark.parametrize("repetition", range(16), ids="again{}".format)


def matrix(**options):
    return dataorder.resume_matrix(**{"ranks": 2, "ids": lambda batch: batch, **options})


def loader(job, size=64):
    sampler = DistributedSampler(range(size), job.world_size, job.rank, seed=job.seed)
    return StatefulDataLoader(range(size), batch_size=4, sampler=sampler)


@matrix()
def test_warm(job):
    return loader(job)


@again
@matrix()
def test_small(job, repetition):
    return loader(job)


@again
@matrix(ids=None)
def test_without_ids(job, repetition):
    return loader(job)


@again
@matrix(checks="last-batch")
def test_one_resume(job, repetition):
    return loader(job, 256)


@again
@matrix(checks="repeat")
def test_no_resume(job, repetition):
    return loader(job, 256)


@matrix(checks="sweep", max_cuts=50)
def test_sweep(job):
    return loader(job, 256)


class Counter:
    def __init__(self, job, lag):
        self.job, self.lag, self.step = job, lag, 0

    def __iter__(self):
        while True:
            self.step += 1
            yield torch.arange(4) + 4 * (self.step * self.job.world_size + self.job.rank)

    def state_dict(self):
        return {"step": self.step - self.lag}

    def load_state_dict(self, state):
        self.step = state["step"]


@pytest.mark.parametrize("steps", [10_000, 100_000], ids="steps{}_".format)
@pytest.mark.parametrize(
    "lag", [pytest.param(0, id="passing"), pytest.param(2, id="failing", marks=pytest.mark.xfail(strict=True))]
)
@matrix()
def test_long(check_resume, steps, lag):
    check_resume(lambda job: Counter(job, lag), steps=steps)


@pytest.mark.parametrize("rows", [1, 64], ids="rows{}_".format)
@matrix(ranks=1, ids=None, steps=16)
def test_batch_size(job, rows):
    return (torch.full((rows, 3, 224, 224), float(step)) for step in range(16))


@matrix(ranks=64)
def test_real_ranks(job):
    return loader(job, 32 * 64)


@pytest.fixture
def gigabyte():
    return torch.ones(250_000_000)


@matrix(ranks=[1, 4])
def test_large_fixture(job, gigabyte):
    assert gigabyte.sum() > 0
    time.sleep(0.5)  # for the memory to be sampled
    return loader(job, 32 * job.world_size)


@pytest.fixture
def size(request):
    return 32 * (1024 if "1024" in request.node.name else 128)


@matrix(ranks=[128, 1024], collectives=False)
def test_waves(job, size):
    return loader(job, size)


@pytest.mark.parametrize("budget", [10_000, 100_000], ids="budget{}_".format)
@matrix(ranks=1, checks="mid-epoch-0")
def test_allowance(check_resume, budget):
    class Lossy(Counter):
        def __iter__(self):
            return (torch.arange(100) + 100 * int(step[0] // 4) for step in super().__iter__())

    allow = {"lost": budget, "repeated": budget}
    check_resume(lambda job: Lossy(job, -budget // 100), steps=budget // 25, allow=allow)
