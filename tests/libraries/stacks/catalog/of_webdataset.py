import random

import webdataset

from . import BATCH, DATA, data_folder, setup

SHARDS = 12


def write_data():
    for shard in range(SHARDS):
        with webdataset.TarWriter(str(data_folder() / f"{shard}.tar")) as writer:
            for index in DATA[shard::SHARDS]:
                writer.write({"__key__": str(index), "cls": index})


def shards():
    return [str(data_folder() / f"{shard}.tar") for shard in range(SHARDS)]


def batches(dataset):
    return dataset.map(lambda sample: int(sample["cls"])).batched(BATCH, collation_fn=list)


def split(urls, **arguments):
    return webdataset.WebDataset(urls, nodesplitter=webdataset.split_by_node, **arguments)


@setup()
def unshuffled(job):
    """unshuffled, `split_by_node`"""
    return batches(split(shards(), shardshuffle=False))


@setup(ranks=1)
def seeded_shuffle(job):
    """`shardshuffle` with `seed=`, then `.shuffle(8)`"""
    return batches(split(shards(), shardshuffle=SHARDS, seed=job.seed).shuffle(8))


@setup(ranks=1)
def detshuffle(job):
    """`detshuffle=True` with `seed=`"""
    return batches(split(shards(), shardshuffle=SHARDS, detshuffle=True, seed=job.seed))


class RebuiltEachEpoch:
    def __init__(self, seed):
        self.seed, self.epoch = seed, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        rng = random.Random(f"{self.seed} {self.epoch}")
        return iter(batches(split(rng.sample(shards(), SHARDS), shardshuffle=False).shuffle(8, rng=rng)))


@setup()
def rebuilt(job):
    """pipeline rebuilt each epoch, with `rng=` seeded by seed and epoch"""
    return RebuiltEachEpoch(job.seed)
