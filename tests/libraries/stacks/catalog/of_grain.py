import grain

from . import BATCH, DATA, setup


def shuffled(job):
    return grain.MapDataset.source(DATA).shuffle(seed=job.seed)


@setup(steps=18)
def endless(job):
    """`MapDataset.shuffle().repeat()`, sliced by rank"""
    return shuffled(job).repeat()[job.rank :: job.world_size].batch(BATCH).to_iter_dataset()


@setup()
def per_epoch(job):
    """`MapDataset.shuffle()`, iterated anew each epoch"""
    return shuffled(job)[job.rank :: job.world_size].batch(BATCH)


@setup(steps=18)
def data_loader(job):
    """`DataLoader` with an `IndexSampler`"""
    shard = grain.sharding.ShardOptions(job.rank, job.world_size)
    sampler = grain.samplers.IndexSampler(len(DATA), shard, shuffle=True, seed=job.seed)
    return grain.DataLoader(data_source=DATA, sampler=sampler, operations=[grain.transforms.Batch(BATCH)])
