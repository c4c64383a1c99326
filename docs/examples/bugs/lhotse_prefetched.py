"""With a worker, a sampler's state counts the batches that were prefetched, so a resume loses them."""

from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicCutSampler
from torch.utils.data import DataLoader


class Ids:
    def __getitem__(self, cuts):
        return [cut.id for cut in cuts]


cuts = CutSet.from_cuts(MonoCut(str(number), 0, 1, 0) for number in range(6))
before, after = (DataLoader(Ids(), None, sampler=DynamicCutSampler(cuts, max_cuts=1), num_workers=1) for _ in range(2))
next(rest := iter(before))
after.sampler.load_state_dict(before.sampler.state_dict())
assert (got := list(after)) == (expected := list(rest)), f"{got}, not {expected}"
