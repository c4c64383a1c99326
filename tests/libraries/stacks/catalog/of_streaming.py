import sys
import types

from . import BATCH, DATA, data_folder, setup

# It imports torchvision for its image datasets alone, and PyPI's does not load beside the CPU build of torch.
sys.modules.setdefault("streaming.vision", types.ModuleType("streaming.vision"))
import streaming  # noqa: E402


def write_data():
    with streaming.MDSWriter(out=str(data_folder() / "mds"), columns={"id": "int"}) as writer:
        for index in DATA:
            writer.write({"id": index})


def dataset(job, **more):
    return streaming.StreamingDataset(
        local=str(data_folder() / "mds"), shuffle=True, shuffle_seed=job.seed, batch_size=BATCH, **more
    )


@setup(ranks=1)
def shuffled(job):
    """`StreamingDataLoader`, `shuffle=True`"""
    return streaming.StreamingDataLoader(dataset(job), batch_size=BATCH)


@setup(steps=15)
def one_long_epoch(job):
    """one long epoch through `epoch_size`"""
    return streaming.StreamingDataLoader(dataset(job, epoch_size=6 * len(DATA)), batch_size=BATCH)
