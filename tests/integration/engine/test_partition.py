import random

import pytest
import torch
from loaders import Loader, own_ids, shuffled
from marks import slow
from torch.utils.data import DataLoader, DistributedSampler


@pytest.fixture
def partition(results):
    return lambda factory, **options: results(
        factory, **{"ranks": 2, "ids": own_ids, "checks": "partition", **options}
    )["partition"]


@pytest.mark.parametrize(
    ("size", "ranks", "drop_last"), [(37, 2, False), slow(37, 3, True), (36, 2, True), slow(32, 3, False)]
)
def test_padded_and_dropped_tails_are_correct(partition, size, ranks, drop_last):
    def build(job):
        sampler = DistributedSampler(range(size), job.world_size, job.rank, seed=job.seed)
        return DataLoader(range(size), 4, sampler=sampler, drop_last=drop_last)

    assert partition(build, ranks=ranks).status == "passed"


@pytest.mark.parametrize(("drop_last", "size", "status"), [(True, 66, "passed"), (False, 64, "failed")])
def test_ranks_may_drop_other_samples_than_one_rank_does(partition, drop_last, size, status):
    def build(job):
        return DataLoader(range(33 * job.rank, 33 * job.rank + size // job.world_size), 4, drop_last=drop_last)

    assert partition(build).status == status


def test_sampling_with_replacement_is_correct_and_the_result_says_what_was_left_out(partition):
    result = partition(lambda job: Loader(job, mine=lambda: random.Random(job.rank).choices(range(32), k=16)))
    assert (result.status, result.message) == (
        "passed",
        "samples were not compared, since even one rank repeats some",
    )


def test_one_lost_sample_fails_when_the_data_divides_evenly(partition):
    result = partition(lambda job: Loader(job, size=32 - (job.world_size > 1)))
    assert result.symptom == "overlap"
    assert "missing: [31]" in result.message


def test_a_one_process_loader_is_told_which_option_to_set(partition):
    result = partition(lambda job: DataLoader(range(16), 4), ids=None)
    assert result.symptom == "overlap"
    assert "ranks=1" in result.message


@pytest.mark.parametrize(
    ("samples", "symptom"), [(32, None), (range(32), None), (40, "missing"), (range(1, 33), "missing")]
)
def test_samples_states_what_an_epoch_covers(partition, samples, symptom):
    assert partition(Loader, samples=samples).symptom == symptom


def test_a_job_that_cannot_run_on_one_rank_is_inconclusive(partition):
    result = partition(lambda job: Loader(job, size=32 // (job.world_size - 1)))
    assert result.status == "inconclusive"
    assert "samples=" in result.message


@pytest.mark.parametrize(
    ("replicas", "share", "symptom"),
    [
        slow(2, lambda rank, size: slice(rank // 2, None, size // 2), None),
        (lambda rank: rank % 2, lambda rank, size: slice(rank % 2, None, min(size, 2)), None),
        (2, lambda rank, size: slice(rank % 2, None, size // 2), "diverged"),
        slow(2, lambda rank, size: slice(None), "overlap"),
        slow(2, lambda rank, size: slice(rank // 2, None, size * size // 4), "missing"),
    ],
)
def test_replicas_agree_and_their_groups_share_the_data(partition, replicas, share, symptom):
    def build(job):
        return Loader(job, mine=lambda: shuffled(range(32))[share(job.rank, job.world_size)])

    assert partition(build, ranks=4, replicas=replicas).symptom == symptom


class Augmented:
    def __len__(self):
        return 48

    def __getitem__(self, index):
        return {"id": index, "x": torch.rand(2)}


@pytest.mark.parametrize("ids", [own_ids, None], ids=["ids", "no-ids"])
@pytest.mark.parametrize(("copies", "is_sharded"), [(2, True), slow(3, True), (2, False)])
def test_repeated_augmentation_passes_with_a_warning_if_it_is_sharded(partition, copies, is_sharded, ids):
    class RepeatAugSampler:
        def __init__(self, job):
            self.share = slice(job.rank, None, job.world_size) if is_sharded else slice(None)
            self.kept = 48 // job.world_size

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            indices = [index for index in shuffled(range(48), self.epoch) for _ in range(copies)]
            return iter(indices[self.share][: self.kept])

    result = partition(lambda job: DataLoader(Augmented(), 4, sampler=RepeatAugSampler(job)), ids=ids)
    assert result.symptom == (None if is_sharded else "overlap")
    assert [warning.kind() for warning in result.warnings] == ["repeated-augmentation"] * is_sharded
    assert "the same batches" not in result.message  # each rank augments in its own way


@pytest.mark.parametrize("ids", [own_ids, None], ids=["ids", "no-ids"])
@pytest.mark.parametrize(("second_start", "symptom"), [(8, "overlap"), (20, "uneven")])
def test_an_overlap_is_reported_before_unevenness(partition, second_start, symptom, ids):
    def build(job):
        shares = [range(20), range(second_start, 32)] if job.world_size > 1 else [range(32)]
        return DataLoader(shares[job.rank], 4)

    result = partition(build, ids=ids)
    assert result.symptom == symptom
    assert "unequal numbers of batches" in result.message
