import random

import pytest
import torch
from loaders import Loader, own_ids, shuffled
from marks import slow
from torch.utils.data import DataLoader, IterableDataset


def following(*keys, size=32, augment=False):
    class Made(Loader):
        def order(self):
            key = [{"seed": self.job.seed, "epoch": self.epoch}[name] for name in keys]
            return shuffled(range(size), *key) if keys else list(range(size))

        def collate(self, ids):
            noise = torch.Generator().manual_seed(hash((self.job.seed, self.epoch, self.step)) % 2**32)
            return {"id": torch.tensor(ids), "x": torch.rand(len(ids), 2, generator=noise) if augment else 0}

    return Made


@pytest.mark.parametrize("ids", [slow(own_ids), None], ids=["ids", "no-ids"])
@pytest.mark.parametrize(
    ("factory", "shuffled", "symptom"),
    [
        (following("seed", "epoch"), True, None),
        (following("seed", "epoch"), False, "shuffled"),
        (following(), None, None),
        (following(augment=True), False, None),
        (following(), True, "same-every-epoch"),
        (following(augment=True), True, "same-every-epoch"),
        (following("seed", augment=True), None, "same-every-epoch"),
        slow(following("seed", size=2000), None, "same-every-epoch"),
        (following("epoch"), None, "seed-ignored"),
    ],
)
def test_the_order_follows_what_it_should(results, factory, shuffled, symptom, ids):
    assert results(factory, shuffled=shuffled, ids=ids, checks="variety")["variety"].symptom == symptom


def test_a_fixed_seed_is_fine_if_the_code_never_reads_job_seed(faults):
    class Fixed(Loader):
        def order(self):
            return shuffled(range(32), 42, self.epoch)

    assert faults(Fixed, checks="variety") == {}
    assert faults(Fixed, checks="variety", shuffled=True) == {"variety": "seed-ignored"}


def test_unshuffled_data_made_from_the_seed_is_no_shuffle(faults):
    def build(job):
        torch.manual_seed(job.seed)
        return DataLoader(list(zip(torch.randn(32, 2), torch.randint(2, (32,)), strict=True)), 4)

    assert faults(build, checks="variety") == {}


def test_two_shards_that_keep_their_order_by_chance_raise_no_alarm(faults):
    class TwoShards(Loader):
        def order(self):
            swapped = self.epoch > 3 or self.job.seed
            return [*range(16, 32), *range(16)] if swapped else list(range(32))

    assert faults(TwoShards, checks="variety", ids=own_ids) == {}


class Shards(IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info().id
        return ({"id": 16 * worker + row, "row": row, "label": row // 4 * 7 % 5, "weight": 1.0} for row in range(16))


def test_counters_and_constants_that_workers_share_are_no_cloned_generator(faults):
    assert faults(lambda job: DataLoader(Shards(), 4, num_workers=job.workers), workers=2, checks="variety") == {}


class Augmented:
    def __init__(self, seed):
        self.generator = random.Random(seed)

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return torch.tensor([index + self.generator.random()])


def seed_the_worker(worker):
    info = torch.utils.data.get_worker_info()
    info.dataset.generator.seed(info.seed)


@pytest.mark.slow
@pytest.mark.parametrize(("start", "expected"), [(None, {"variety": "cloned-rng"}), (seed_the_worker, {})])
def test_a_cloned_generator_in_workers_that_are_not_forked(faults, start, expected):
    def build(job):
        torch.manual_seed(job.seed)
        options = {"num_workers": job.workers, "worker_init_fn": start, "multiprocessing_context": "forkserver"}
        return DataLoader(Augmented(job.seed), 4, shuffle=True, **options)

    assert faults(build, workers=2, epochs=2, checks="variety") == expected


@pytest.mark.parametrize(("lag", "headline"), [(1, "epochs 0 and 1 have the same order"), (0, "")])
def test_an_epoch_that_reaches_the_shuffle_late(results, lag, headline):
    class Lagging(Loader):
        def order(self):
            return shuffled(range(32), self.job.seed, max(0, self.epoch - lag))

    result = results(Lagging, checks="variety")["variety"]
    assert result.ok == (not lag)
    assert headline in result.headline


def test_four_shards_that_workers_interleave_may_repeat_an_order(faults):
    class FourShards(IterableDataset):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            shards = [[2, 0, 3, 1], [2, 0, 3, 1], [1, 2, 0, 3]][self.epoch % 3]
            for shard in shards[torch.utils.data.get_worker_info().id :: 2]:
                yield from range(100 * shard, 100 * shard + 21 + 9 * shard)

    def loader(job):
        return DataLoader(FourShards(), 4, num_workers=job.workers, multiprocessing_context="fork")

    assert faults(loader, workers=2, checks="variety") == {}


@pytest.mark.parametrize("shards_first", [True, False])
def test_sharding_before_the_shuffle_gets_a_warning(results, shards_first):
    class ShardsFirst(Loader):
        def mine(self):
            return shuffled(range(self.job.rank, 32, 2), self.job.seed, self.epoch)

    result = results(ShardsFirst if shards_first else Loader, ranks=2, checks="variety")["variety"]
    assert result.ok
    assert any("same samples in every epoch" in note for note in result.notes) == shards_first
