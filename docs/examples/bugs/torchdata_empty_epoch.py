"""A StatefulDistributedSampler that is saved after an epoch's loop gives nothing in the next epoch."""

from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

before, after = (StatefulDataLoader(range(4), sampler=StatefulDistributedSampler(range(4), 1, 0)) for _ in range(2))
list(before)
after.load_state_dict(before.state_dict())
expected, got = len(list(before)), len(list(after))
assert got == expected, f"{got} batches, not {expected}"
