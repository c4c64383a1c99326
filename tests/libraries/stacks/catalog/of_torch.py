import torch
from torch.utils.data import DataLoader, DistributedSampler

from . import BATCH, DATA, setup


@setup(workers=2)
def distributed_sampler(job):
    """`DistributedSampler` with `set_epoch`"""
    sampler = DistributedSampler(DATA, job.world_size, job.rank, seed=job.seed)
    return DataLoader(DATA, BATCH, sampler=sampler, num_workers=job.workers)


@setup(set_epoch=False)
def without_set_epoch(job):
    """`DistributedSampler` without `set_epoch`"""
    return distributed_sampler.build(job)


@setup(ranks=1)
def global_shuffle(job):
    """`shuffle=True` after `torch.manual_seed`"""
    torch.manual_seed(job.seed)
    return DataLoader(DATA, BATCH, shuffle=True)


@setup(ranks=1)
def own_generator(job):
    """`shuffle=True` with a seeded `generator=`"""
    return DataLoader(DATA, BATCH, shuffle=True, generator=torch.Generator().manual_seed(job.seed))
