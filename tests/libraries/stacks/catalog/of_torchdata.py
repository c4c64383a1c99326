import torch
from torch.utils.data import DistributedSampler
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

from . import BATCH, DATA, finding, setup


class Augmented(list):
    def __getitem__(self, index):
        return {"id": index, "x": torch.rand(2)}


def sampler_of(job, kind=DistributedSampler):
    return kind(DATA, job.world_size, job.rank, seed=job.seed)


@setup()
def distributed_sampler(job):
    """`StatefulDataLoader`, `DistributedSampler`"""
    return StatefulDataLoader(DATA, BATCH, sampler=sampler_of(job), num_workers=job.workers)


@setup(workers=2)
def distributed_sampler_workers(job):
    """`StatefulDataLoader`, `DistributedSampler`"""
    return distributed_sampler.build(job)


@setup()
def stateful_sampler(job):
    """`StatefulDataLoader`, `StatefulDistributedSampler`"""
    return StatefulDataLoader(DATA, BATCH, sampler=sampler_of(job, StatefulDistributedSampler), num_workers=job.workers)


@setup(ranks=1)
def seeded_shuffle(job):
    """`StatefulDataLoader(shuffle=True)` after `torch.manual_seed`"""
    torch.manual_seed(job.seed)
    return StatefulDataLoader(DATA, BATCH, shuffle=True, num_workers=job.workers)


@setup(ranks=1)
def unseeded_shuffle(job):
    """`StatefulDataLoader(shuffle=True)`, no seed"""
    return StatefulDataLoader(DATA, BATCH, shuffle=True)


@setup(ranks=1)
def own_generator(job):
    """`StatefulDataLoader(shuffle=True)` with a seeded `generator=`"""
    return StatefulDataLoader(DATA, BATCH, shuffle=True, generator=torch.Generator().manual_seed(job.seed))


@setup(workers=2)
def augmentation(job):
    """`StatefulDataLoader`, augmentation from torch's global generator"""
    torch.manual_seed(job.seed)
    return StatefulDataLoader(Augmented(DATA), BATCH, sampler=sampler_of(job), num_workers=job.workers)


@setup()
def nodes_loader(job):
    """`nodes.Loader`, `DistributedSampler`"""
    return nodes.Loader(nodes.Batcher(nodes.SamplerWrapper(sampler_of(job)), BATCH))


@setup(workers=2)
def nodes_parallel(job):
    """`nodes.Loader`, `ParallelMapper` on threads"""
    batches = nodes.Batcher(nodes.SamplerWrapper(sampler_of(job)), BATCH)
    return nodes.Loader(nodes.ParallelMapper(batches, torch.tensor, num_workers=job.workers))


nodes_last_batch_then_next_epoch = finding(nodes_loader, [(0, 6), (1, 1)])
save_straight_after_a_load = finding(distributed_sampler, [(1, 1), (1, 1)])
