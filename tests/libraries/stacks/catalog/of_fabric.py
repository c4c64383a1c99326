from lightning import Fabric
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from . import BATCH, DATA, setup


def launched(job):
    fabric = Fabric(accelerator="cpu", devices=job.world_size)
    fabric.launch()
    sampler = DistributedSampler(DATA, job.world_size, job.rank, seed=job.seed)
    return fabric, StatefulDataLoader(DATA, BATCH, sampler=sampler)


@setup()
def wrapped(job):
    """`StatefulDataLoader` through `setup_dataloaders`"""
    fabric, loader = launched(job)
    return fabric, fabric.setup_dataloaders(loader)


@setup()
def unwrapped(job):
    """`StatefulDataLoader` as it is, with `set_epoch`"""
    return launched(job)
