import random
from functools import partial

import numpy
import pytest
import torch
from loaders import Loader, own_ids, shuffled
from marks import slow
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info


@pytest.fixture
def explained(results):
    return lambda factory, check="mid-epoch-n", **options: results(factory, checks=check, **options)[check]


DRAWS = {
    "torch": lambda: torch.rand(1).item(),
    "numpy": lambda: numpy.random.random(),
    "Python's `random`": lambda: random.random(),
}


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("torch", "mid-epoch-0"),
        ("numpy", "repeat"),
        ("Python's `random`", "repeat"),
        slow("torch", "repeat"),
        slow("numpy", "mid-epoch-0"),
        slow("Python's `random`", "mid-epoch-0"),
    ],
)
def test_the_global_generator_is_named(explained, name, check):
    result = explained(lambda job: Loader(job, order=lambda: shuffled(range(32), DRAWS[name]())), check)
    assert f"depends on the global RNG of {name}," in result.message


def backwards_after_a_resume(job, applies=True):
    """No variable of this loader shows why it is wrong."""
    return Loader(job, collate=lambda ids: ids[::-1] if job.resume_from and applies else ids)


def test_where_nothing_was_shown_nothing_is_claimed(explained):
    result = explained(backwards_after_a_resume, ranks=2)
    assert (result.status, result.causes) == ("failed", ())


def test_values_give_the_largest_gap_and_pass_with_restore_rng(explained):
    def build(job):
        random.seed(job.seed)
        return Loader(job, collate=lambda ids: {"id": ids, "x": random.random()})

    assert "say so with restore_rng=True" in explained(build, ids=own_ids).message

    def far(job):
        return Loader(
            job, collate=lambda ids: {"id": ids, "x": torch.tensor([0.0] * 999 + [0.83 * bool(job.resume_from)])}
        )

    assert "`x` first differs at index 999 of its 1,000 values, and by up to 0.83" in explained(far).message


def test_a_wrapper_that_hides_set_epoch_is_named(explained):
    class Prefetcher:
        def __init__(self, inner):
            self.inner = inner

        def __iter__(self):
            return iter(self.inner)

    def build(job):
        return Prefetcher(DataLoader(range(32), 4, sampler=DistributedSampler(range(32), seed=job.seed)))

    assert "set_epoch reaches loader.inner.sampler. DataLoader hides it" in explained(build, "variety").causes[0]


def test_it_needs_several_ranks(explained):
    result = explained(lambda job: backwards_after_a_resume(job, job.rank), ranks=2)
    assert (result.causes, result.details[-1]) == (
        (),
        "it shows only with several ranks, and the check passes with ranks=1",
    )


def reversed_in_resumed_workers(job, ids):
    return ids[::-1] if job.resume_from and get_worker_info() else ids


def test_it_needs_workers(explained):
    def build(job):
        # Workers that import torch anew, as from Python 3.14 on, would use up the time for causes.
        workers = {"num_workers": job.workers, "multiprocessing_context": "fork"} if job.workers else {}
        return DataLoader(range(16), 4, collate_fn=partial(reversed_in_resumed_workers, job), **workers)

    result = explained(build, "epoch-end", workers=1)
    assert (result.causes, result.details[-1]) == (
        (),
        "it shows only with workers, and the check passes with workers=0",
    )


def test_the_hash_seed(explained):
    result = explained(lambda job: Loader(job, order=lambda: shuffled(range(32), hash("text"))))
    assert ["same hash seed" in cause for cause in result.causes] == [True]


def test_an_order_that_comes_from_the_seed_and_not_the_checkpoint(explained):
    assert "gets the same seed" in explained(Loader, reseed=False).causes[0]


def test_one_rank_that_passes_only_by_its_longer_epochs_is_no_proof(explained):
    result = explained(lambda job: backwards_after_a_resume(job, 32 // job.world_size < 32), ranks=2)
    assert (
        result.details[-1]
        == "the check passes with ranks=1, perhaps only because an epoch then has 8 batches and not 4"
    )


def test_an_own_loop_gets_the_cause_of_a_permutation_that_is_not_saved(explained):
    def train(job):
        loader = DataLoader(range(32), 4, shuffle=True, generator=torch.Generator().manual_seed(job.seed))
        done = int((job.resume_from / "step").read_text()) if job.resume_from else 0
        for epoch in range(done // 8, job.epochs):
            for batch in list(loader)[done % 8 :]:
                job.record(batch, epoch=epoch)
                done += 1
                job.checkpoint(lambda folder, done=done: (folder / "step").write_text(str(done)))

    assert "the RandomSampler always gives the same permutation" in explained(train, "mid-epoch-n").causes[0]


def test_a_difference_past_the_first_values_is_shown_where_it_is(explained):
    def build(job):
        values = torch.arange(30)
        values[20] += 7 * bool(job.resume_from)
        return Loader(job, collate=lambda ids: {"id": ids, "x": values})

    assert explained(build).first_difference[1:] == (
        "`x` first differs at index 20 of its 30 values, and by up to 7:",
        "  expected  [..., 18, 19, 20, 21, 22, ...]",
        "  got       [..., 18, 19, 27, 21, 22, ...]",
    )


def test_a_set_epoch_that_comes_after_the_iterator_has_started(explained):
    def train(job):
        loader = DataLoader(range(32), 4, sampler=DistributedSampler(range(32), seed=job.seed), num_workers=1)
        for epoch in range(job.epochs):
            batches = iter(loader)
            loader.sampler.set_epoch(epoch)
            for batch in batches:
                job.record(batch, epoch=epoch)
            loader.sampler.epoch = 0

    assert explained(train, "variety").causes[0].endswith("when workers have already fetched ahead")
