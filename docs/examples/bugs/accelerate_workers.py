"""A stateful loader with workers and the seedable sampler resumes in another order. Needs 2 ranks."""

from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

set_seed(0)
settings = DataLoaderConfiguration(use_stateful_dataloader=True, use_seedable_sampler=True)
accelerator = Accelerator(cpu=True, dataloader_config=settings)
before, after = (accelerator.prepare(DataLoader(range(48), 4, shuffle=True, num_workers=2)) for _ in range(2))
before.set_epoch(0)
batches = iter(before)
next(batches), next(batches), next(batches)
after.load_state_dict(before.state_dict())
after.set_epoch(0)
expected, got = ([batch.tolist() for batch in each] for each in (batches, after))
assert got == expected, f"{got}, not {expected}"
