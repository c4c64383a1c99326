"""A loop that resumes correctly. Most entries of docs/failures.md break one line of it."""

import time
from functools import partial

import numpy
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import pytest_dataorder as dataorder

FILES = [f"{number:02}.jpg" for number in range(65)]
BATCH_SIZE = 4
REPLICAS = 1  # so many ranks hold one model between them
SHUFFLE = True


class Images(Dataset):
    def __init__(self, seed):
        self.seed, self.epoch = seed, 0
        self.names = sorted(set(FILES))

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        rng = numpy.random.default_rng([self.seed, self.epoch, index])
        return {"name": self.names[index], "crop": rng.random(2)}


@dataorder.resume_matrix(ranks=2, ids=lambda batch: batch["name"], replicas=REPLICAS, shuffled=SHUFFLE)
def test_loop(job):
    data = Images(job.seed)
    shards = job.world_size // REPLICAS
    sampler = DistributedSampler(
        data,
        num_replicas=shards,
        rank=job.rank // REPLICAS,
        shuffle=SHUFFLE,
        seed=job.seed,
    )

    def save(epoch, seen, folder):
        """`seen` counts the epoch's samples so far, over all ranks."""
        state = {"epoch": epoch, "seen": seen}
        torch.save(state, folder / f"{job.rank}.pt")
        while len(list(folder.glob("*.pt"))) < job.world_size:
            time.sleep(0.01)

    first_epoch, seen = 0, 0
    if job.resume_from:
        state = torch.load(job.resume_from / "0.pt")
        first_epoch, seen = state["epoch"], state["seen"]
        assert seen <= sampler.total_size

    for epoch in range(first_epoch, job.epochs):
        data.epoch = epoch
        sampler.set_epoch(epoch)
        order = list(sampler)
        order = order[seen // shards :]
        for batch in DataLoader(data, BATCH_SIZE, sampler=order, num_workers=job.workers):
            job.record(batch, epoch=epoch)
            seen += len(batch["name"]) * shards
            job.checkpoint(partial(save, epoch, seen))
        job.checkpoint(partial(save, epoch + 1, 0))
        seen = 0
