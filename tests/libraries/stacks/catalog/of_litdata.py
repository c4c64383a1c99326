import litdata
from litdata.streaming import Cache

from . import BATCH, DATA, data_folder, setup


def write_data():
    cache = Cache(str(data_folder()), chunk_size=6)
    for index in DATA:
        cache[index] = {"id": index}
    cache.done()
    cache.merge()


@setup()
def shuffled(job):
    """`StreamingDataLoader`, `shuffle=True`"""
    dataset = litdata.StreamingDataset(str(data_folder()), shuffle=True, seed=job.seed)
    return litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=job.workers)


@setup(workers=2)
def shuffled_workers(job):
    """`StreamingDataLoader`, `shuffle=True`"""
    return shuffled.build(job)
