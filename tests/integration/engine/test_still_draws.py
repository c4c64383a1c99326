"""Augmented samples without ids or indices, which show only with the draws held still."""

import random

import numpy
import pytest
import torch
from marks import slow
from torch.utils.data import DataLoader, IterableDataset

AUGMENTATIONS = {
    "numpy": lambda row, seed: row + torch.from_numpy(numpy.random.default_rng(seed).normal(size=3)),
    "torch": lambda row, seed: row * (1 + torch.rand(3, generator=torch.Generator().manual_seed(hash(seed) % 2**32))),
    "python": lambda row, seed: row + random.Random(str(seed)).gauss(0, 1),
}


class Stream(IterableDataset):
    def __init__(self, job, fault=None, augmentation="numpy", buffer=1, made_up=False):
        self.job, self.fault, self.buffer, self.epoch = job, fault, buffer, 0
        self.augment = (lambda row, seed: AUGMENTATIONS["numpy"](0, seed)) if made_up else AUGMENTATIONS[augmentation]

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        job = self.job
        key = [job.seed, self.epoch * (self.fault != "one-order"), job.rank * (self.fault == "seed-per-rank")]
        waiting = random.Random(str(key)).sample(range(32), 32)[job.rank :: job.world_size]
        picker = random.Random(f"{job.seed} {self.epoch}")
        while waiting:
            index = waiting.pop(picker.randrange(min(self.buffer, len(waiting))))
            yield self.augment(torch.full((3,), 1.0 + index), (job.seed, self.epoch, job.rank, index))


def loader(*arguments, **more):
    return lambda job: DataLoader(Stream(job, *arguments, **more), 4)


@pytest.mark.parametrize("augmentation", ["numpy", slow("torch"), slow("python")])
def test_a_stream(results, faults, augmentation):
    sound = results(loader(None, augmentation), ranks=2, checks=["partition", "variety"])
    assert [(result.status, result.notes) for result in sound.values()] == [("passed", ())] * 2
    assert faults(loader("one-order", augmentation), checks="variety") == {"variety": "same-every-epoch"}
    assert faults(loader("seed-per-rank", augmentation), ranks=2, checks="partition") == {"partition": "overlap"}


def test_the_draws_of_a_shuffle_buffer_go_on(faults):
    """Held still too, they would give every epoch one order."""
    assert faults(loader("one-order", buffer=16), checks="variety") == {}
    assert faults(loader("seed-per-rank", buffer=16), ranks=2, checks="partition") == {"partition": "overlap"}


def test_data_that_is_all_draws_stays_unknown(results):
    result = results(loader(made_up=True), ranks=2, checks="partition")["partition"]
    assert (result.status, bool(result.notes)) == ("passed", True)


def looping(lost=0):
    """Its augmentation comes from the global generator, which it does not save."""

    def train(job):
        torch.manual_seed(job.seed + job.rank)
        done = int((job.resume_from / "done").read_text()) + lost if job.resume_from else 0
        batch = 2 * job.world_size

        def save(folder):
            (folder / "done").write_text(str(done))

        while done < 24 * job.epochs:
            order = random.Random(done // 24).sample(range(24), 24)[done % 24 :][:batch]
            job.record(torch.tensor(order[job.rank :: job.world_size]) + torch.rand(2) / 2, epoch=done // 24)
            done += batch
            job.checkpoint(save)

    return train


def test_other_draws_are_harmless_and_can_be_allowed(results, faults):
    result = results(looping(), checks="mid-epoch-n")["mid-epoch-n"]
    assert (result.harmless, result.accepted_by) == (True, ("values",))
    assert faults(looping(), allow={"values": True}, checks=["mid-epoch-n", "twice"]) == {}
    assert faults(looping(lost=2), allow={"values": True}, checks="mid-epoch-n") == {"mid-epoch-n": "skipped"}
    assert not results(looping(lost=2), checks="mid-epoch-n")["mid-epoch-n"].harmless


def test_a_resume_on_other_ranks(faults):
    assert faults(looping(), ranks=2, resume_ranks=1, checks="elastic") == {}
    assert faults(looping(lost=4), ranks=2, resume_ranks=1, checks="elastic") == {"elastic": "skipped"}


@pytest.mark.slow
def test_a_search(faults):
    found = faults(loader("seed-per-rank"), ranks=2, search=3)
    assert "overlap" in found.values()


@pytest.mark.parametrize(("shift", "expected"), [(8, {}), (32, {"variety": "cloned-rng"})])
def test_torch_ignores_the_high_bits_of_a_seed(faults, shift, expected):
    class Noisy:
        def set_epoch(self, epoch):
            self.generator = torch.Generator().manual_seed((epoch << shift) + 1)

        def __len__(self):
            return 32

        def __getitem__(self, index):
            return index + torch.rand(2, generator=self.generator)

    def build(job):
        torch.manual_seed(job.seed)
        return DataLoader(Noisy(), 4, shuffle=True)

    assert faults(build, checks="variety") == expected


@pytest.mark.parametrize("container", [list, set])
def test_a_shuffle_without_effect_is_noted(results, container):
    class Sampler:
        def __iter__(self):
            return iter(container(torch.randperm(32).tolist()))

    def build(job):
        torch.manual_seed(0)
        return DataLoader(range(32), 4, sampler=Sampler())

    notes = results(build, checks="variety")["variety"].notes
    assert ["although torch.randperm at" in note for note in notes] == [True] * (container is set)
