"""The elastic check, on a correct sampler and its broken twins."""

import pytest
from loaders import Loader, own_ids, shuffled
from marks import slow
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader


class Elastic(Loader):
    size, start, seen = 64, 0, 0

    def rest(self):
        return self.order()[self.start :]

    def mine(self):
        rest = self.rest()
        return (rest + self.order()[: -len(rest) % self.job.world_size])[self.job.rank :: self.job.world_size]

    def __iter__(self):
        yield from super().__iter__()
        self.start = 0

    def state_dict(self):
        seen = self.start + self.step * self.batch_size * self.job.world_size
        return {"epoch": self.epoch, "seen": seen, "ranks": self.job.world_size}

    def load_state_dict(self, state):
        self.epoch, self.start, self.changed = state["epoch"], state["seen"], state["ranks"] != self.job.world_size


class DropsTheTail(Elastic):
    def mine(self):
        rest = self.rest()
        return rest[: len(rest) - len(rest) % self.job.world_size][self.job.rank :: self.job.world_size]


class OffByOne(Elastic):
    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.start += self.changed


class RoundsUp(Elastic):
    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.start += -self.start % (self.batch_size * self.job.world_size)


class KeepsItsOffset(Elastic):
    def __iter__(self):
        yield from Loader.__iter__(self)


class Reorders(Elastic):
    def rest(self):
        return shuffled(super().rest()) if self.start and self.changed else super().rest()


class Refuses(Elastic):
    def load_state_dict(self, state):
        super().load_state_dict(state)
        if self.changed:
            raise ValueError("saved on another world size")


class AlwaysCrashes(Elastic):
    def load_state_dict(self, state):
        raise ValueError


@pytest.mark.parametrize(
    ("factory", "options", "symptom"),
    [
        slow(Elastic, {"resume_ranks": [1, 3, 4], "resume_order": True}, None),
        (Elastic, {"resume_ranks": 3, "resume_order": True, "arguments": {"size": 61}}, None),
        slow(DropsTheTail, {"resume_ranks": 5}, None),
        slow(Reorders, {"resume_ranks": 1}, None),
        (Reorders, {"resume_ranks": 1, "resume_order": True}, "reshuffled"),
        (Loader, {"resume_ranks": 1}, "repeated"),
        slow(Loader, {"resume_ranks": 4, "arguments": {"size": 64}}, "skipped"),
        slow(RoundsUp, {"resume_ranks": 4}, "skipped"),
        slow(OffByOne, {"resume_ranks": 1}, "skipped"),
        slow(KeepsItsOffset, {"resume_ranks": 1}, "skipped"),
        (Refuses, {"resume_ranks": 1}, "refused"),
        (AlwaysCrashes, {"resume_ranks": 1}, "crash"),
    ],
)
def test_another_number_of_ranks(results, factory, options, symptom):
    result = results(factory, ranks=2, ids=own_ids, checks="elastic", **options)["elastic"]
    assert (result.status, result.symptom) == ("failed" if symptom else "passed", symptom)


@pytest.mark.parametrize(("kind", "symptom"), [(DataLoader, None), (StatefulDataLoader, "refused")])
def test_another_number_of_workers(results, kind, symptom):
    options = {"workers": 1, "resume_workers": 0, "ids": own_ids, "checks": "elastic"}
    assert results(lambda job: kind(range(32), 4, num_workers=job.workers), **options)["elastic"].symptom == symptom


def test_a_rest_that_is_too_short_to_tell_a_loss_from_a_dropped_tail(faults):
    assert faults(Loader, ranks=2, resume_ranks=4, ids=own_ids, checks="elastic") == {"elastic": "inconclusive"}
