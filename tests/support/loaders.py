"""A correct loader for tests to break, and a correct own loop."""

import json
import random

# What `faults` gives for a sound job on one rank without ids, and for one that has a single epoch.
NOTHING_TO_SHARE = {"partition": "not run"}
NO_BOUNDARY = {"last-batch": "not run", "epoch-end": "not run"}


def own_ids(batch):
    return batch["id"] if isinstance(batch, dict) else batch


def shuffled(items, *key):
    items = list(items)
    random.Random(repr(key)).shuffle(items)
    return items


class Loader:
    size, batch_size = 32, 4

    def __init__(self, job, **attributes):
        self.job, self.epoch, self.step = job, 0, 0
        vars(self).update(attributes)

    def order(self):
        return shuffled(range(self.size), self.job.seed, self.epoch)

    def mine(self):
        order = self.order()
        return (order + order[: -len(order) % self.job.world_size])[self.job.rank :: self.job.world_size]

    def collate(self, ids):
        return ids

    def __iter__(self):
        mine = self.mine()
        while (start := self.step * self.batch_size) < len(mine):
            self.step += 1
            yield self.collate(mine[start : start + self.batch_size])
        self.epoch, self.step = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state):
        self.epoch, self.step = state["epoch"], state["step"]


class Restarting(Loader):
    def load_state_dict(self, state):
        self.epoch = state["epoch"]


def own_loop(job, loader=None, offers=lambda epoch, step: True):
    loader = loader or Loader(job)
    name = f"{job.rank}.json"
    if job.resume_from:
        loader.load_state_dict(json.loads((job.resume_from / name).read_text()))

    def offer():
        if offers(loader.epoch, loader.step):
            job.checkpoint(lambda folder: (folder / name).write_text(json.dumps(loader.state_dict())))

    while loader.epoch < job.epochs:
        for batch in loader:
            job.record(batch, epoch=loader.epoch)
            offer()
        offer()
