"""Jobs on which a check is easily wrong. A test's name gives its right outcome: see the README."""

import itertools
import json
import random
import time

import numpy
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder as dataorder

matrix = dataorder.resume_matrix


def itself(batch):
    return batch


def sampler(job, size, **more):
    return DistributedSampler(range(size), job.world_size, job.rank, **{"seed": job.seed} | more)


class ByEpoch:
    def __init__(self, order):
        self.order, self.epoch = order, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(self.order(self.epoch))


class Counting:
    """A correct loader that keeps its own place."""

    epoch = step = 0

    def __iter__(self):
        order = random.Random(self.epoch).sample(range(32), 32)
        while self.step < 8:
            self.step += 1
            yield order[4 * self.step - 4 : 4 * self.step]
        self.epoch, self.step = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state):
        self.epoch, self.step = state["epoch"], state["step"]


class Restarting(Counting):
    def load_state_dict(self, state):
        self.epoch = state["epoch"]


# A failure that was seen must not be lost.


def test_fails_although_another_cell_skips(check_resume):
    check_resume(lambda job: pytest.skip("one process only") if job.world_size > 1 else Restarting())


@matrix(ranks=1, checks=["twice", "repeat"])
def test_fails_at_the_first_of_two_resumes(job):
    return Restarting()


@matrix(ranks=1)
def test_fails_once_and_not_when_rerun(job, tmp_path):
    class Racy(Counting):
        def load_state_dict(self, state):
            super().load_state_dict(state)
            if state["epoch"] and not (mark := tmp_path / f"{self.epoch}-{self.step}").exists():
                mark.touch()
                self.epoch = self.step = 0

    return Racy()


@pytest.mark.parametrize("attempt", range(6))
@matrix(ranks=1)
def test_fails_with_a_seed_from_the_clock(job, attempt):
    return StatefulDataLoader(range(64), 4, sampler=DistributedSampler(range(64), 1, 0, seed=int(time.time())))


@matrix(ranks=1)
def test_fails_on_dummy_data_that_hides_any_order(job):
    return DataLoader(TensorDataset(torch.zeros(50, 3)), 4, shuffle=True)


@matrix(ranks=1)
def test_fails_when_two_loaders_are_returned(job):
    torch.manual_seed(job.seed)
    return DataLoader(range(48), 4, shuffle=True), DataLoader(range(8), 4)


# A second resume.


def loop(job, saved_place):
    first, offset = json.loads((job.resume_from / "place").read_text()) if job.resume_from else (0, 0)

    def offer(epoch, step):
        job.checkpoint(
            lambda folder: (folder / "place").write_text(json.dumps(saved_place(epoch, step, first, offset)))
        )

    for epoch in range(first, job.epochs):
        order = random.Random(epoch).sample(range(32), 32)
        for step in range(offset if epoch == first else 0, 8):
            job.record(order[4 * step : 4 * step + 4], epoch=epoch)
            offer(epoch, step + 1)
        offer(epoch + 1, 0)


@matrix(ranks=1)
def test_fails_when_later_epochs_save_the_resume_offset(job):
    loop(job, lambda epoch, step, first, offset: (epoch, step + offset * (epoch > first and step > 0)))


@matrix(ranks=1)
def test_fails_when_epochs_are_counted_from_the_resume(job):
    loop(job, lambda epoch, step, first, offset: (epoch - first, step))


@matrix(ranks=1)
def test_clean_own_loop(job):
    loop(job, lambda epoch, step, first, offset: (epoch, step))


# allow= grants only what it says.


@matrix(ranks=1, ids=itself, steps=40, allow={"lost": 1000, "order": True})
def test_fails_by_starting_over_where_only_losses_are_allowed(job):
    class SavesNothing(Counting):
        def __iter__(self):
            return (list(range(4 * i, 4 * i + 4)) for i in itertools.count())

    return SavesNothing()


@matrix(ranks=1, ids=itself, allow={"lost": 1000, "order": True})
def test_fails_when_the_allowance_would_cover_losing_everything(job):
    class Dies(Counting):
        passes = None

        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.passes = 0

        def __iter__(self):
            if self.passes is not None:
                self.passes += 1
            return iter(()) if (self.passes or 0) > 1 else super().__iter__()

    return Dies()


# How ranks and workers share the data.


@matrix(ranks=2, ids=itself)
def test_fails_with_a_seed_per_rank_and_large_batches(job):
    return DataLoader(range(100), 16, sampler=sampler(job, 100, seed=job.seed + job.rank))


@matrix(ranks=2)
def test_fails_with_a_seed_per_rank_and_no_ids(job):
    return DataLoader(range(64), 4, sampler=sampler(job, 64, seed=job.seed + job.rank))


class SplitByRankOnly(IterableDataset):
    def __init__(self, job, end):
        self.mine = range(job.rank, end, job.world_size)

    def __iter__(self):
        return iter(self.mine)


@matrix(ranks=2, workers=2)
def test_fails_when_each_worker_yields_everything(job):
    return DataLoader(SplitByRankOnly(job, 64), 4, num_workers=job.workers)


@matrix(ranks=2, workers=2, steps=24)
def test_fails_when_each_worker_of_an_endless_stream_yields_everything(job):
    return DataLoader(SplitByRankOnly(job, 10**12), 2, num_workers=job.workers)


@matrix(ranks=2, ids=itself)
def test_passes_with_a_fixed_number_of_steps_an_epoch(job):
    def order(epoch):
        return random.Random(job.seed + epoch).sample(range(400), 400)[job.rank :: job.world_size][:32]

    return DataLoader(range(400), 4, sampler=ByEpoch(order))


@matrix(ranks=2, ids=itself)
def test_passes_when_drawing_with_replacement_from_a_large_pool(job):
    def order(epoch):
        return random.Random(f"{job.seed} {epoch} {job.rank}").choices(range(100_000), k=64 // job.world_size)

    return DataLoader(range(100_000), 4, sampler=ByEpoch(order))


@matrix(ranks=2, workers=2, ids=itself)
def test_passes_when_each_worker_drops_its_tail(job):
    class Stream(IterableDataset):
        def __iter__(self):
            worker, workers = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
            return iter(range(job.rank * workers + worker, 76, job.world_size * workers))

    return DataLoader(Stream(), 4, num_workers=job.workers, drop_last=True)


@matrix(ranks=4, ids=itself)
def test_passes_when_the_test_data_grows_with_the_ranks(job):
    return StatefulDataLoader(range(32 * job.world_size), 4, sampler=sampler(job, 32 * job.world_size))


# Shuffles and augmentation.


class Images:
    """`draw(epoch, index)` gives the noise, which is mixed into the sample as real augmentation is."""

    def __init__(self, draw):
        self.draw, self.epoch = draw, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.as_tensor(index + self.draw(self.epoch, index)), index % 10


def keyed(job):
    return Images(lambda epoch, index: numpy.random.default_rng([job.seed, epoch, index]).random(3))


@matrix(ranks=2, workers=2)
def test_clean_with_augmentation_seeded_per_sample(job):
    class Loader(StatefulDataLoader):
        def set_epoch(self, epoch):
            self.sampler.set_epoch(epoch)
            self.dataset.set_epoch(epoch)

    return Loader(keyed(job), 4, sampler=sampler(job, 64), num_workers=job.workers)


@matrix(ranks=2, set_epoch=False)
def test_fails_without_set_epoch_under_the_default_seed(job):
    return DataLoader(range(64), 4, sampler=DistributedSampler(range(64), job.world_size, job.rank))


@matrix(ranks=1, shuffled=True)
def test_fails_when_augmented_data_is_never_shuffled(job):
    return DataLoader(keyed(job), 4)


@matrix(ranks=1, workers=2, checks="variety")
def test_fails_when_workers_inherit_one_generator(job):
    shared = numpy.random.default_rng(job.seed)
    return DataLoader(Images(lambda *_: shared.random(3)), 4, sampler=sampler(job, 64), num_workers=job.workers)


@matrix(ranks=1, workers=2)
def test_fails_when_workers_get_the_same_seeds_in_every_epoch(job):
    seed, data = job.seed, Images(lambda *_: torch.rand(3))

    def start(worker):
        torch.manual_seed(100 * seed + worker)

    return DataLoader(data, 4, sampler=sampler(job, 64), num_workers=job.workers, worker_init_fn=start)


@matrix(ranks=2, workers=2, checks="variety")
def test_noted_when_all_ranks_draw_the_same_augmentation(job):
    generator = torch.Generator().manual_seed(job.seed)
    data = Images(lambda *_: torch.rand(3))
    return DataLoader(data, 4, sampler=sampler(job, 64), num_workers=job.workers, generator=generator)


@matrix(ranks=1, ids=itself, checks="variety")
def test_noted_when_batches_move_but_keep_their_members(job):
    rows = random.Random(job.seed).sample(range(32), 32)
    groups = [rows[at : at + 4] for at in range(0, 32, 4)]
    return DataLoader(range(32), batch_sampler=ByEpoch(lambda epoch: random.Random(job.seed + epoch).sample(groups, 8)))


@matrix(ranks=1)
def test_passes_with_a_seed_that_is_multiplied(job):
    def order(epoch):
        return numpy.random.RandomState(job.seed * 10_000 + epoch).permutation(64).tolist()

    return DataLoader(range(64), 4, sampler=ByEpoch(order))


# A pass that shows less than it seems to.


@matrix(ranks=1)
def test_noted_when_resumed_by_replay(job):
    return DataLoader(range(64), 4, sampler=sampler(job, 64))


@matrix(ranks=1, ids=itself, checks="mid-epoch-0", allow={"lost": 4})
def test_noted_when_an_allowance_was_used(job):
    class LosesOne(Counting):
        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.step += 1

    return LosesOne()


# Ordinary batches and checkpoints.


def test_passes_with_a_field_left_out(check_resume):
    check_resume(
        lambda job: [{"x": i, "loaded_at": time.perf_counter()} for i in range(8)], ranks=1, ignore="loaded_at"
    )


@matrix(ranks=1)
def test_passes_with_a_relative_link_in_the_checkpoint(job):
    loader = Counting()

    def save(folder):
        (folder / "step.json").write_text(json.dumps(loader.state_dict()))
        (folder / "latest").symlink_to("step.json")

    return dataorder.Resumable(
        loader, save=save, load=lambda folder: loader.load_state_dict(json.loads((folder / "latest").read_text()))
    )
