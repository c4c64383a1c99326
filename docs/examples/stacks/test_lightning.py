"""Lightning: return (trainer, module) or (trainer, module, datamodule)."""

from importlib import import_module
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import pytest_dataorder as dataorder

pytestmark = dataorder.resume_matrix(ranks=2, ids=lambda batch: batch)


@pytest.fixture(params=["lightning.pytorch", "pytorch_lightning"])
def pl(request):
    return import_module(request.param)


class CountingLoader:
    """Keeps its own epoch and step, since Lightning restores neither for a plain DataLoader."""

    def __init__(self, loader, epoch):
        self.loader, self.epoch, self.step = loader, epoch, 0

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        if self.step == len(self):
            self.epoch, self.step = self.epoch + 1, 0
        self.loader.sampler.set_epoch(self.epoch)
        for batch in islice(self.loader, self.step, None):
            self.step += 1
            yield batch

    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step}

    def load_state_dict(self, state):
        self.epoch, self.step = state["epoch"], state["step"]


def fitting(job, pl, counting):
    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def training_step(self, batch):
            return (self.weight * batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    class Data(pl.LightningDataModule):
        def train_dataloader(self):
            loader = DataLoader(
                range(64), batch_size=4, sampler=DistributedSampler(range(64), job.world_size, job.rank, seed=job.seed)
            )
            # From a checkpoint at an epoch's end Lightning loads no loader state, so start at its epoch.
            return CountingLoader(loader, self.trainer.current_epoch) if counting else loader

    return pl.Trainer(accelerator="cpu", devices=job.world_size, max_epochs=job.epochs), Module(), Data()


@pytest.mark.xfail(strict=True, reason="a plain DataLoader starts its epoch again")
def test_plain_loader(job, pl):
    return fitting(job, pl, counting=False)


def test_counting_loader(job, pl):
    return fitting(job, pl, counting=True)
