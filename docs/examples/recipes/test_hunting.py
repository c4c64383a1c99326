"""A fault that the default checks miss, found by the sweep and by the search, and then pinned."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pytest_dataorder as dataorder

broken = pytest.mark.xfail(strict=True, reason="broken on purpose")


class Shards:
    """Reads shards of 3 batches. Unless fixed, a save on a shard's last batch points at that shard's start."""

    def __init__(self, job, size, fixed):
        self.job, self.size, self.fixed = job, size, fixed
        self.epoch = self.step = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = random.Random(f"{self.job.seed} {self.epoch}").sample(range(self.size), self.size)
        while 4 * self.step < self.size:
            self.step += 1
            yield order[4 * self.step - 4 : 4 * self.step]
        self.step = 0

    def state_dict(self):
        shard = (self.step if self.fixed else max(0, self.step - 1)) // 3
        return {"shard": shard, "offset": self.step % 3}

    def load_state_dict(self, state):
        self.step = 3 * state["shard"] + state["offset"]


@dataorder.resume_matrix(ranks=1, skip="twice")
def test_the_four_points_miss_it(job):
    return Shards(job, 32, fixed=False)


@pytest.mark.parametrize("fixed", [pytest.param(False, marks=broken), True])
@dataorder.resume_matrix(ranks=1, checks=["sweep"])
def test_sweep(job, fixed):
    return Shards(job, 32, fixed)


@dataorder.resume_matrix(ranks=1, search=20, strategies={"size": st.integers(8, 64)})
def test_search(job, size=32):
    return Shards(job, size, fixed=True)


@broken
@dataorder.resume_matrix(ranks=1, cuts=[(0, 3)], checks=["chain"], arguments={"size": 9})
def test_pinned(job, size=32):
    return Shards(job, size, fixed=False)


@settings(max_examples=5, derandomize=True)
@given(scenario=dataorder.scenarios(ranks=1), size=st.integers(8, 64))
def test_with_given(check_resume, scenario, size):
    check_resume(lambda job: Shards(job, size, fixed=True), scenario=scenario)
