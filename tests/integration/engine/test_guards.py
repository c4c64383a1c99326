"""It never passes without having checked."""

import itertools
import threading

import pytest
from loaders import NOTHING_TO_SHARE, Loader, Restarting, own_loop
from torch.utils.data import DataLoader

import pytest_dataorder as dataorder


def never_offers(job):
    own_loop(job, offers=lambda epoch, step: False)


def used_up_in_own_loop(job):
    batches = iter(range(8))
    for epoch in range(job.epochs):
        for batch in batches:
            job.record(batch, epoch=epoch)
            job.checkpoint(print)
        job.checkpoint(print)


def swallows_errors(job):
    for batch in (object(), 1, 2):
        try:
            job.record(batch, epoch=0)
        except Exception:
            continue


@pytest.mark.parametrize(
    ("factory", "options", "message"),
    [
        (lambda job: None, {}, "nothing was recorded"),
        (lambda job: [], {}, "the loader is empty"),
        (never_offers, {}, "never calls job.checkpoint"),
        (lambda job: [[1, 2]] * 8, {}, "all batches are equal"),
        (lambda job: Loader(job, size=4), {}, "epoch 0 has one batch"),
        (lambda job: iter(range(8)), {}, "only 1 of 3 epochs had any batch"),
        (used_up_in_own_loop, {}, "only 1 of 3 epochs had any batch"),
        (lambda job: DataLoader(range(8)), {"workers": 2}, "asks for 2 workers, and the loader has none"),
        (own_loop, {"workers": 2}, "asks for 2 workers, and the loader has none"),
        (lambda job: 3, {}, "returned 'int', which is not a loader"),
        (lambda job: [{"x": object()}], {}, "field `x` cannot be compared"),
        (swallows_errors, {}, "cannot be compared"),
        (Loader, {"ids": lambda batch: batch["id"]}, "ids= failed on a batch: TypeError"),
        (lambda job: breakpoint(), {}, "--dataorder-debug"),
    ],
)
def test_nothing_to_check_fails_every_check(results, factory, options, message):
    found = results(factory, **options)
    assert {result.status for result in found.values()} == {"inconclusive"}
    assert message in found["mid-epoch-0"].message


def test_workers_are_seen_in_an_own_loop(faults):
    def train(job):
        for epoch in range(job.epochs):
            for batch in list(DataLoader(range(8), num_workers=job.workers)):
                job.record(batch, epoch=epoch)

    assert faults(train, workers=1, checks="repeat") == {}


def test_a_point_without_an_offer_is_inconclusive_unless_skipped(faults):
    def train(job):
        own_loop(job, offers=lambda epoch, step: step == 0)

    assert faults(train) == {"mid-epoch-0": "inconclusive", "mid-epoch-n": "inconclusive", **NOTHING_TO_SHARE}
    assert faults(train, skip=["mid-epoch-0", "mid-epoch-n"]) == NOTHING_TO_SHARE


def test_a_rank_that_never_reaches_the_offer(results):
    found = results(lambda job: own_loop(job, offers=lambda epoch, step: job.rank == 0), ranks=2)
    assert found["epoch-end"].status == "inconclusive"
    assert "rank 1 never reached the call of job.checkpoint" in found["epoch-end"].message


def test_a_resumed_run_that_never_ends_is_stopped(faults):
    class Endless(Loader):
        def __iter__(self):
            return ([number] for number in itertools.count()) if self.job.resume_from else super().__iter__()

    assert faults(Endless, checks="epoch-end") == {"epoch-end": "overran"}


def test_a_crash_of_the_reference_fails_every_check_with_the_users_frames(results):
    def broken(job):
        return Loader(job, size=32 // (1 - job.rank))

    found = results(broken, ranks=2)
    assert {(result.status, result.symptom, result.rank) for result in found.values()} == {("failed", "crash", 1)}
    assert "in broken" in found["repeat"].message
    assert "pytest_dataorder" not in found["repeat"].message


def test_a_save_that_fails_at_one_point_fails_only_that_check(faults):
    class Broken(Loader):
        def state_dict(self):
            return {**super().state_dict(), "ratio": 1 / (8 - self.step)}

    assert faults(Broken) == {"last-batch": "unsaveable", **NOTHING_TO_SHARE}


def test_a_save_that_fails_only_after_a_resume_fails_twice(faults):
    class Broken(Loader):
        def state_dict(self):
            return threading.Lock() if self.job.resume_from else super().state_dict()

    assert faults(Broken) == {"twice": "unsaveable", **NOTHING_TO_SHARE}


def test_what_cannot_be_pickled_is_named(check_resume):
    with pytest.raises(dataorder.UsageError, match="`lock` cannot be pickled"):
        check_resume(Loader, arguments={"lock": threading.Lock()})


def crashes_on_load(job):
    assert not job.resume_from
    return Loader(job)


@pytest.mark.parametrize(
    ("factory", "key", "status"),
    [
        (Restarting, "mid-epoch-0", "known"),
        (Restarting, "mid-epoch-0:restarted", "known"),
        (Restarting, "mid-epoch-0:skipped", "failed"),
        (Loader, "mid-epoch-0", "failed"),
        (crashes_on_load, "mid-epoch-0", "failed"),
        (crashes_on_load, "mid-epoch-0:crash", "known"),
    ],
)
def test_known_is_strict(results, factory, key, status):
    assert results(factory, checks="mid-epoch-0", known={key: "reason"})["mid-epoch-0"].status == status
