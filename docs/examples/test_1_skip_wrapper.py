"""`set_epoch` cannot get through accelerate's SkipBatchSampler, so a run resumed in epoch 1 gets epoch 0's order."""

import json

import pytest
from accelerate.data_loader import SkipBatchSampler
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

import pytest_dataorder as dataorder

DATA = range(64)
matrix = dataorder.resume_matrix(ranks=2, ids=lambda batch: batch)


def train(job, set_epoch):
    """A training loop of our own: it records what reaches the model, and offers a checkpoint after each step."""
    first, done = json.loads((job.resume_from / f"{job.rank}.json").read_text()) if job.resume_from else (0, 0)

    def offer(*position):
        job.checkpoint(lambda folder: (folder / f"{job.rank}.json").write_text(json.dumps(position)))

    batches = BatchSampler(DistributedSampler(DATA, job.world_size, job.rank, seed=job.seed), 4, drop_last=False)
    for epoch in range(first, job.epochs):
        loader = DataLoader(DATA, batch_sampler=SkipBatchSampler(batches, done) if done else batches)
        set_epoch(loader, epoch)
        for step, batch in enumerate(loader, done + 1):
            job.record(batch, epoch=epoch)
            offer(epoch, step)
        done = 0
        offer(epoch + 1, 0)


@pytest.mark.xfail(strict=True, reason="broken on purpose")
@matrix
def test_broken(job):
    def set_epoch(loader, epoch):
        if hasattr(loader.batch_sampler, "sampler"):
            loader.batch_sampler.sampler.set_epoch(epoch)

    train(job, set_epoch)


@matrix
def test_fixed(job):
    def set_epoch(loader, epoch):
        inner = loader
        while not hasattr(inner, "set_epoch"):
            inner = inner.batch_sampler if hasattr(inner, "batch_sampler") else inner.sampler
        inner.set_epoch(epoch)

    train(job, set_epoch)
