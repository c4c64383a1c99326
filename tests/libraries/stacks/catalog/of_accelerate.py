import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

from . import BATCH, DATA, finding, setup


def prepared(job, **configuration):
    torch.manual_seed(job.seed)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration))
    return accelerator, accelerator.prepare(DataLoader(DATA, BATCH, shuffle=True, num_workers=job.workers))


@setup()
def skip(job):
    """`skip_first_batches`"""
    return prepared(job)


@setup()
def skip_seedable(job):
    """`skip_first_batches`, seedable sampler"""
    return prepared(job, use_seedable_sampler=True)


@setup()
def skip_split(job):
    """`skip_first_batches`, seedable sampler, `split_batches`"""
    return prepared(job, use_seedable_sampler=True, split_batches=True)


@setup()
def skip_dispatch(job):
    """`skip_first_batches`, seedable sampler, `dispatch_batches`"""
    return prepared(job, use_seedable_sampler=True, dispatch_batches=True)


@setup()
def stateful(job):
    """stateful"""
    return prepared(job, use_stateful_dataloader=True)


@setup()
def stateful_seedable(job):
    """stateful, seedable sampler"""
    return prepared(job, use_stateful_dataloader=True, use_seedable_sampler=True)


@setup(workers=2)
def stateful_workers(job):
    """stateful, seedable sampler"""
    return stateful_seedable.build(job)


@setup()
def stateful_split(job):
    """stateful, seedable sampler, `split_batches`"""
    return prepared(job, use_stateful_dataloader=True, use_seedable_sampler=True, split_batches=True)


@setup()
def stateful_dispatch(job):
    """stateful, seedable sampler, `dispatch_batches`"""
    return prepared(job, use_stateful_dataloader=True, use_seedable_sampler=True, dispatch_batches=True)


save_straight_after_a_load = finding(stateful_seedable, [(0, 2), (0, 2)])
