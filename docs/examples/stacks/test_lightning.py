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
            return CountingLoader(loader) if counting else loader

    return pl.Trainer(accelerator="cpu", devices=job.world_size, max_epochs=job.epochs), Module(), Data()


@pytest.mark.xfail(strict=True, reason="a plain DataLoader starts its epoch again")
def test_plain_loader(job, pl):
    return fitting(job, pl, counting=False)


def test_counting_loader(job, pl):
    return fitting(job, pl, counting=True)
