"""A failure that was seen stays, and a restart is as a real one."""

import datetime
import json
import os
import random
import time

import numpy
import pytest
import torch
from loaders import Loader, Restarting, own_loop, shuffled
from marks import slow
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

import pytest_dataorder as dataorder


@pytest.mark.parametrize(
    ("how", "check"),
    [("wrong batch", "default"), ("crash", "default"), slow("wrong batch", "sweep"), slow("crash", "sweep")],
)
def test_a_failure_that_does_not_come_again_stays(results, tmp_path, how, check):
    class Once(Loader):
        def load_state_dict(self, state):
            super().load_state_dict(state)
            if (self.epoch, self.step) == (1, 5) and not (tmp_path / "seen").exists():
                (tmp_path / "seen").touch()
                self.step = 0 if how == "wrong batch" else 1 / 0

    failures = [result for result in results(Once, checks=check).values() if not result.ok]
    assert failures
    assert {result.cut for result in failures} == {(1, 5)}
    assert {result.symptom for result in failures} <= {"flaky", "restarted", "crash"}


def test_a_cell_that_skips_hides_no_other(check_resume):
    with pytest.raises(dataorder.ResumeFailure, match="restarted"):
        check_resume(lambda job: Restarting(job) if job.world_size > 1 else pytest.skip("no"), checks="mid-epoch-0")


def test_twice_tells_of_a_first_resume_that_nothing_else_checks(faults):
    assert faults(Restarting, checks="twice") == {"twice": "restarted"}
    assert faults(Restarting, checks=["twice", "mid-epoch-0"]) == {"mid-epoch-0": "restarted", "twice": "not run"}


@pytest.mark.parametrize(("broken", "expected"), [(False, {}), (True, {"twice": "restarted"})])
def test_twice_in_a_job_that_saves_only_between_epochs(faults, broken, expected):
    class FromTheResume(Loader):
        first = 0

        def state_dict(self):
            return {"epoch": self.epoch - broken * self.first, "step": 0}

        def load_state_dict(self, state):
            self.first = self.epoch = state["epoch"]

    def train(job):
        own_loop(job, FromTheResume(job), offers=lambda epoch, step: step == 0)

    assert faults(train, checks=["twice", "epoch-end"], skip=["mid-epoch-0", "mid-epoch-n"]) == expected


@pytest.mark.parametrize(
    "now", [slow(time.time), lambda: datetime.datetime.now().timestamp()], ids=["time", "datetime"]
)
def test_a_seed_from_the_clock(results, now):
    def build(job):
        seed = int(now()) // 100
        return Loader(job, order=lambda: shuffled(range(32), seed))

    result = results(build, checks="epoch-end")["epoch-end"]
    assert result.symptom == "reshuffled"
    assert "comes from the clock" in result.causes[-1]


def test_a_restart_comes_two_minutes_later(faults):
    def build(job):
        (job.dir / "now").touch()
        assert abs(time.time() - (job.dir / "now").stat().st_mtime - 120 * bool(job.resume_from)) < 30
        return Loader(job)

    assert faults(build, checks="twice") == {}


@pytest.mark.parametrize("link", [slow("relative"), "absolute", "into job.dir"])
def test_links_in_a_checkpoint(faults, link):
    def build(job):
        loader = Loader(job)

        def save(folder):
            file = (job.dir if link == "into job.dir" else folder) / "state.json"
            file.write_text(json.dumps(loader.state_dict()))
            os.symlink(file.name if link == "relative" else file, folder / "latest")
            os.symlink(".", folder / "itself")
            os.symlink("gone", folder / "dangling")

        def load(folder):
            assert (folder / "dangling").is_symlink()
            loader.load_state_dict(json.loads((folder / "itself/latest").read_text()))
            (folder / "latest").write_text("a run may change its own copy")

        return dataorder.Resumable(loader, save=save, load=load)

    assert faults(build, checks=["mid-epoch-0", "epoch-end", "chain"], cuts=[(0, 5)]) == {}


@pytest.mark.parametrize("bundle", [tuple, slow(list), lambda both: dict(enumerate(both))])
def test_several_loaders_are_not_a_stream_of_batches(results, bundle):
    result = results(lambda job: bundle([Loader(job), DataLoader(range(8))]))["repeat"]
    assert (result.status, "return the training loader alone" in result.message) == ("inconclusive", True)


class Transformed:
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return index + torch.as_tensor(self.transform(index))


class Buffered(IterableDataset):
    """Its generator is the same in each worker, and orders or augments."""

    def __init__(self, augments):
        self.augments = augments

    def __iter__(self):
        rng, mine = random.Random(0), list(range(get_worker_info().id, 32, 2))
        while mine:
            index = mine.pop(0 if self.augments else rng.randrange(len(mine)))
            yield {"name": str(index), "x": index + (rng.random() if self.augments else 0)}


def inherited():
    rng = numpy.random.default_rng(0)
    return Transformed(lambda index: rng.random(1 + index % 3).sum())


def reseeded(index):
    torch.manual_seed(index)
    return torch.rand(2)


@pytest.mark.parametrize(
    ("dataset", "symptom"),
    [
        (inherited, "cloned-rng"),
        slow(lambda: Transformed(lambda index: torch.rand(2)), None),
        (lambda: Transformed(reseeded), None),
        (lambda: Buffered(augments=True), "cloned-rng"),
        (lambda: Buffered(augments=False), None),
    ],
)
def test_a_generator_is_cloned_only_if_samples_depend_on_its_state(results, dataset, symptom):
    def build(job):
        torch.manual_seed(job.seed)
        data = dataset()
        sampler = None if isinstance(data, IterableDataset) else DistributedSampler(data, seed=job.seed)
        return DataLoader(data, 4, sampler=sampler, num_workers=job.workers)

    result = results(build, workers=2, checks="variety")["variety"]
    assert (result.symptom, result.notes) == (symptom, ())


def test_a_validation_that_is_seeded_alike_is_no_clone(faults):
    def train(job):
        for epoch in range(job.epochs):
            for batch in DataLoader(Transformed(lambda index: 0.5), 4):
                job.record(batch, epoch=epoch)
            torch.manual_seed(0)
            list(DataLoader(Transformed(lambda index: torch.rand(2)), 4))

    assert faults(train, checks="variety") == {}
