"""What a pass did not show is noted, and a job that was checked in full has no note."""

import time

import pytest
from loaders import Loader, own_ids, own_loop
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler


@pytest.fixture
def notes(check_resume):
    def check(factory, **options):
        (cell,) = check_resume(factory, **{"ranks": 1, "checks": "mid-epoch-0", **options}).cells
        assert "passed" in [result.status for result in cell.results.values()]
        return cell.notes

    return check


def stamped(job):
    return Loader(job, collate=lambda ids: {"id": ids, "meta": {"at": time.perf_counter(), "open": iter(ids)}})


def sampled(kind, sampler, **more):
    return lambda job: kind(range(32), 4, sampler=sampler(range(32), job.world_size, job.rank, seed=job.seed), **more)


@pytest.mark.parametrize(
    ("factory", "options"),
    [
        (sampled(StatefulDataLoader, DistributedSampler), {"ranks": 2, "checks": "default"}),
        (sampled(StatefulDataLoader, StatefulDistributedSampler), {}),
        (own_loop, {"ranks": 2, "checks": "default", "epochs": 4, "seed": 3}),
        (Loader, {"allow": {"lost": 4}, "ids": own_ids, "restore_rng": True}),
        (stamped, {"ignore": "meta"}),
        (stamped, {"ignore": ["at", "meta.open"]}),
    ],
)
def test_none(notes, factory, options):
    assert notes(factory, **options) == []


@pytest.mark.parametrize(
    ("factory", "options", "note"),
    [
        (sampled(DataLoader, DistributedSampler), {}, "resumed it by replay"),
        (sampled(DataLoader, StatefulDistributedSampler), {}, "loader.sampler.state_dict and load_state_dict were"),
        (sampled(StatefulDataLoader, DistributedSampler, num_workers=1), {}, "even in runs that should have none"),
        (own_loop, {"restore_rng": True}, "restore_rng= has no effect on your own loop"),
        (own_loop, {"set_epoch": False}, "set_epoch= has no effect on your own loop"),
        (own_loop, {"steps": 5}, "never reads job.steps"),
        (Loader, {"steps": 8, "epochs": 5}, "epochs= has no effect together with steps="),
        (Loader, {"search": 5, "cuts": [(0, 2)]}, "search= has no effect together with cuts="),
        (Loader, {"max_cuts": 5}, "the sweep check is not selected"),
        (stamped, {"ignore": ["meta", "time"]}, "ignore= names `time`, which no batch has"),
    ],
)
def test_noted(notes, factory, options, note):
    assert [found for found in notes(factory, **options) if note in found] != []
