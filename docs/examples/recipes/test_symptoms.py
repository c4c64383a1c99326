"""The symptoms of docs/symptoms.md. Each test has a loader that shows one, and its fix behind `fixed`."""

import random
import threading
import time
from functools import partial

import numpy
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

import pytest_dataorder as dataorder

SIZE, BATCH = 32, 4


@pytest.fixture
def cure(check_resume):
    def check(factory, failure, **options):
        options = {"ranks": 1, "ids": lambda batch: batch["id"] if isinstance(batch, dict) else batch, **options}
        check_resume(
            partial(factory, fixed=False), checks=failure.partition(":")[0], known={failure: "shown"}, **options
        )
        check_resume(partial(factory, fixed=True), **options)

    return check


class Loader:
    """Correct. Each test overrides one part of it."""

    def __init__(self, job, fixed):
        self.job, self.fixed, self.epoch, self.step = job, fixed, 0, 0

    def order(self):
        return random.Random(f"{self.job.seed} {self.epoch}").sample(range(SIZE), SIZE)

    def share(self, order):
        return order[self.job.rank :: self.job.world_size]

    def batch(self, ids):
        return ids

    def __iter__(self):
        mine = self.share(self.order())
        while self.step * BATCH < len(mine):
            self.step += 1
            yield self.batch(mine[(self.step - 1) * BATCH : self.step * BATCH])
        self.epoch, self.step = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state):
        self.epoch, self.step = state["epoch"], state["step"]


def test_crash(cure):
    class Case(Loader):
        def load_state_dict(self, state):
            if state["step"] * BATCH > (SIZE if self.fixed else SIZE - 1):
                raise IndexError("the saved position is past the end")
            super().load_state_dict(state)

    cure(Case, "last-batch:crash")


def test_hang(check_resume):
    def build(job, fixed):
        loader = Loader(job, fixed)

        def save(folder):
            if fixed or job.rank == 0:
                torch.save(loader.state_dict(), folder / f"{job.rank}.pt")
            while len(list(folder.glob("*.pt"))) < job.world_size:
                time.sleep(0.01)

        return dataorder.Resumable(
            loader, save=save, load=lambda folder: loader.load_state_dict(torch.load(folder / f"{job.rank}.pt"))
        )

    dataorder.run(
        partial(build, fixed=False), ranks=2, checks="last-batch", known={"last-batch:hang": "shown"}, timeout=3
    )
    check_resume(partial(build, fixed=True), ranks=2)


def test_unsaveable(cure):
    class Case(Loader):
        def state_dict(self):
            return super().state_dict() | ({} if self.fixed else {"lock": threading.Lock()})

    cure(Case, "mid-epoch-0:unsaveable")


def test_values(cure):
    class Case(Loader):
        def batch(self, ids):
            rng = numpy.random.default_rng([self.job.seed, self.epoch, *ids]) if self.fixed else numpy.random
            return {"id": ids, "x": rng.random(len(ids))}

    cure(Case, "mid-epoch-0:values")


def test_restarted(cure):
    class Case(Loader):
        def load_state_dict(self, state):
            super().load_state_dict(state if self.fixed else state | {"step": 0})

    cure(Case, "mid-epoch-n:restarted")


def test_wrong_epoch(cure):
    class Case(Loader):
        def load_state_dict(self, state):
            super().load_state_dict(state if self.fixed else state | {"epoch": 0})

    cure(Case, "mid-epoch-n:wrong-epoch")


def test_repeated(cure):
    class Case(Loader):
        def state_dict(self):  # optimizer steps, with two batches to each
            return super().state_dict() | {"step": self.step if self.fixed else self.step // 2}

    cure(Case, "mid-epoch-0:repeated")


def test_skipped(cure):
    class Case(Loader):
        def state_dict(self):  # a batch that was fetched ahead and never used
            return super().state_dict() | {"step": self.step if self.fixed else self.step + 1}

    cure(Case, "mid-epoch-0:skipped")


def test_ended_early(cure):
    class Case(Loader):
        def state_dict(self):  # between epochs, the state of the iterator that is used up
            finished = self.epoch and not self.step and not self.fixed
            return {"epoch": self.epoch - 1, "step": SIZE // BATCH} if finished else super().state_dict()

    cure(Case, "epoch-end:ended-early")


def test_overran(cure):
    def train(job, fixed):
        loader = Loader(job, fixed)
        if job.resume_from:
            loader.load_state_dict(torch.load(job.resume_from / "state.pt"))
        for _ in range(job.epochs - loader.epoch if fixed else job.epochs):
            for batch in loader:
                job.record(batch, epoch=loader.epoch)
                job.checkpoint(lambda folder: torch.save(loader.state_dict(), folder / "state.pt"))

    cure(train, "mid-epoch-n:overran")


def test_reshuffled(cure):
    def build(job, fixed):
        torch.manual_seed(job.seed)
        sampler = DistributedSampler(range(SIZE), job.world_size, job.rank, seed=job.seed)
        return DataLoader(range(SIZE), BATCH, **({"sampler": sampler} if fixed else {"shuffle": True}))

    cure(build, "mid-epoch-0:reshuffled")


def test_unseeded(cure):
    class Case(Loader):
        def order(self):
            return random.Random(f"{self.job.seed} {self.epoch}" if self.fixed else None).sample(range(SIZE), SIZE)

    cure(Case, "repeat:unseeded")


def test_hash_seed(cure):
    class Case(Loader):
        def order(self):
            names = {f"{index:02}" for index in range(SIZE)}
            names = sorted(names) if self.fixed else list(names)
            return [int(names[index]) for index in super().order()]

    cure(Case, "repeat:hash-seed")


def test_save_disturbs(cure):
    class Case(Loader):
        def __init__(self, job, fixed):
            super().__init__(job, fixed)
            self.rng = random.Random(job.seed)

        def batch(self, ids):
            return {"id": ids, "x": self.rng.random()}

        def state_dict(self):
            if not self.fixed:
                self.rng.seed(self.rng.random())  # "one number is easier to store"
            return super().state_dict() | {"rng": self.rng.getstate()}

        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.rng.setstate(state["rng"])

    cure(Case, "repeat:save-disturbs")


def test_uneven(cure):
    class Case(Loader):
        def order(self):
            return [*super().order(), SIZE]  # one sample more than two ranks can share

        def share(self, order):
            return super().share(order[: len(order) - len(order) % self.job.world_size] if self.fixed else order)

    cure(Case, "partition:uneven", ranks=2)


def test_diverged(cure):
    class Case(Loader):
        def share(self, order):  # ranks 0 and 1 hold two halves of one model
            return order if self.fixed else super().share(order)

    cure(Case, "partition:diverged", ranks=2, replicas=2)


def test_overlap(cure):
    class Stream(IterableDataset):
        def __init__(self, fixed):
            self.fixed = fixed

        def __iter__(self):
            worker = get_worker_info()
            return iter(range(worker.id, SIZE, worker.num_workers) if worker and self.fixed else range(SIZE))

    cure(lambda job, fixed: DataLoader(Stream(fixed), BATCH, num_workers=job.workers), "partition:overlap", workers=2)


def test_missing(cure):
    class Case(Loader):
        def share(self, order):
            return super().share(order if self.fixed else super().share(order))

    cure(Case, "partition:missing", ranks=2)


def test_same_every_epoch(cure):
    class Case(Loader):
        def order(self):
            return random.Random(f"{self.job.seed} {self.epoch if self.fixed else 0}").sample(range(SIZE), SIZE)

    cure(Case, "variety:same-every-epoch")


def test_seed_ignored(cure):
    def build(job, fixed):
        torch.manual_seed(job.seed)  # which DistributedSampler does not look at
        sampler = DistributedSampler(range(SIZE), job.world_size, job.rank, seed=job.seed if fixed else 0)
        return DataLoader(range(SIZE), BATCH, sampler=sampler)

    cure(build, "variety:seed-ignored")


def test_cloned_rng(cure):
    class Noisy(list):
        rng, epoch, fixed = numpy.random.default_rng(0), 0, False

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __getitem__(self, index):
            rng = numpy.random.default_rng([self.epoch, index]) if self.fixed else self.rng
            return {"id": index, "x": rng.random(2)}

    def build(job, fixed):
        data = Noisy(range(SIZE))
        data.fixed = fixed
        return DataLoader(data, BATCH, num_workers=job.workers)

    cure(build, "variety:cloned-rng", workers=2)


def test_shuffled(cure):
    def build(job, fixed):  # DistributedSampler shuffles unless it is told not to
        sampler = DistributedSampler(range(SIZE), job.world_size, job.rank, **({"shuffle": False} if fixed else {}))
        return DataLoader(range(SIZE), BATCH, sampler=sampler)

    cure(build, "variety:shuffled", shuffled=False)
