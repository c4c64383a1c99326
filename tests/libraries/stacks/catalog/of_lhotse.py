from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicCutSampler
from torch.utils.data import DataLoader

from . import BATCH, DATA, setup


class Numbers:
    def __getitem__(self, cuts):
        return {"id": [int(cut.id) for cut in cuts]}


@setup()
def dynamic(job):
    """`DynamicCutSampler`, `shuffle=True`"""
    cuts = CutSet.from_cuts(MonoCut(str(index), start=0, duration=1, channel=0) for index in DATA)
    sampler = DynamicCutSampler(
        cuts, max_cuts=BATCH, shuffle=True, seed=job.seed, world_size=job.world_size, rank=job.rank
    )
    return DataLoader(Numbers(), batch_size=None, sampler=sampler, num_workers=job.workers)


@setup(ranks=1, workers=1)
def with_a_worker(job):
    """`DynamicCutSampler`, `shuffle=True`"""
    return dynamic.build(job)
