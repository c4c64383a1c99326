import io
import tarfile
import time
from functools import cache

from megatron import energon
from megatron.energon.flavors import BaseWebdatasetFactory

from . import BATCH, DATA, data_folder, setup

_SAMPLES = "sample_type:\n  __module__: megatron.energon\n  __class__: TextSample\nfield_map:\n  text: txt\n"


def write_data():
    names = [f"{shard}.tar" for shard in range(4)]
    for shard, name in enumerate(names):
        with tarfile.open(data_folder() / name, "w") as file:
            for index in DATA[shard::4]:
                entry = tarfile.TarInfo(f"{index}.txt")
                entry.size = len(str(index))
                file.addfile(entry, io.BytesIO(str(index).encode()))
    BaseWebdatasetFactory.prepare_dataset(data_folder(), names, split_parts_ratio=[("train", 1)], workers=1)
    (data_folder() / ".nv-meta/dataset.yaml").write_text(_SAMPLES)


class Texts(energon.DefaultTaskEncoder):
    def batch(self, samples):
        return {"id": [int(sample.text) for sample in samples]}


@setup(steps=15)
def train_dataset(job):
    """`get_train_dataset`, `get_savable_loader`"""
    config = energon.WorkerConfig(
        rank=job.rank, world_size=job.world_size, num_workers=job.workers, seed_offset=job.seed
    )
    shuffling = {"shuffle_buffer_size": 4, "max_samples_per_sequence": 3}
    dataset = energon.get_train_dataset(
        data_folder(), worker_config=config, batch_size=BATCH, task_encoder=Texts(), **shuffling
    )
    return energon.get_savable_loader(dataset)


@cache
def first_step():
    """A real step takes long enough for all workers to start, and only then does the fault show."""
    time.sleep(0.7)


@setup(steps=15, ranks=1, workers=2, noise=first_step)
def with_workers(job):
    """`get_train_dataset`, `get_savable_loader`"""
    return train_dataset.build(job)
