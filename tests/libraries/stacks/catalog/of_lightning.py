from itertools import islice

import lightning
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from . import BATCH, DATA, setup


class Module(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.make_loader = make_loader

    def training_step(self, batch):
        return (self.weight * batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)

    def train_dataloader(self):
        return self.make_loader()


def fitting(job, make_loader, **arguments):
    lightning.seed_everything(job.seed, verbose=False)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(accelerator="cpu", devices=job.world_size, max_epochs=job.epochs, **quiet, **arguments)
    return trainer, Module(make_loader)


def loader_of(job, kind, sampler):
    return lambda: kind(
        DATA, BATCH, sampler=sampler(DATA, job.world_size, job.rank, seed=job.seed), num_workers=job.workers
    )


@setup(ranks=1)
def shuffle(job):
    """`DataLoader(shuffle=True)`"""
    return fitting(job, lambda: DataLoader(DATA, BATCH, shuffle=True))


@setup()
def injected_sampler(job):
    """`DataLoader(shuffle=True)` under DDP, where Lightning adds the sampler"""
    return shuffle.build(job)


@setup(ranks=1, workers=1)
def sampler_with_worker(job):
    """`DataLoader`, `DistributedSampler`"""
    return fitting(job, loader_of(job, DataLoader, DistributedSampler))


@setup()
def stateful_loader(job):
    """`StatefulDataLoader`, `DistributedSampler`"""
    return fitting(job, loader_of(job, StatefulDataLoader, DistributedSampler))


@setup()
def stateful_sampler(job):
    """`StatefulDataLoader`, `StatefulDistributedSampler`"""
    return fitting(job, loader_of(job, StatefulDataLoader, StatefulDistributedSampler))


class CountingLoader:
    """Counts its batches for the checkpoint, and replays up to that count."""

    def __init__(self, loader):
        self.loader, self.step = loader, 0
        self.sampler = loader.sampler  # where Lightning looks for set_epoch

    def __len__(self):
        return len(self.loader)

    def __iter__(self):  # a generator, so the loader starts only after the epoch is set
        for batch in islice(self.loader, self.step, None):
            self.step = (self.step + 1) % len(self)
            yield batch

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        self.step = state["step"]


@setup(workers=1)
def counting_loader(job):
    """`DataLoader`, `DistributedSampler`, in a wrapper that counts its batches"""
    return fitting(job, lambda: CountingLoader(loader_of(job, DataLoader, DistributedSampler)()))
