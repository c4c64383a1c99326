"""StatefulDataLoader.state_dict() straight after a load starts the iterator, so set_epoch comes too late."""

from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

before, after = (StatefulDataLoader(range(8), sampler=DistributedSampler(range(8), 1, 0)) for _ in range(2))
before.sampler.set_epoch(1)
next(rest := iter(before))
after.load_state_dict(before.state_dict())
after.state_dict()
after.sampler.set_epoch(1)
assert (got := [*map(int, after)]) == (expected := [*map(int, rest)]), f"{got}, not {expected}"
