from datasets import Dataset
from datasets.distributed import split_dataset_by_node
from torchdata.stateful_dataloader import StatefulDataLoader

from . import BATCH, DATA, setup


def stream():
    return Dataset.from_dict({"id": DATA}).to_iterable_dataset(num_shards=12)


def by_node(job, dataset):
    return StatefulDataLoader(split_dataset_by_node(dataset, job.rank, job.world_size), BATCH, num_workers=job.workers)


@setup(ranks=1)
def alone(job):
    """alone, unshuffled"""
    return stream()


@setup(ranks=1)
def alone_shuffled(job):
    """alone, shuffle buffer of 8"""
    return stream().shuffle(seed=job.seed, buffer_size=8)


@setup(workers=2)
def split(job):
    """in `StatefulDataLoader`, split by node, unshuffled"""
    return by_node(job, stream())


@setup()
def split_shard_order(job):
    """in `StatefulDataLoader`, split by node, `shuffle(buffer_size=1)`"""
    return by_node(job, stream().shuffle(seed=job.seed, buffer_size=1))


@setup(workers=2)
def split_shuffled(job):
    """in `StatefulDataLoader`, split by node, shuffle buffer of 8"""
    return by_node(job, stream().shuffle(seed=job.seed, buffer_size=8))
