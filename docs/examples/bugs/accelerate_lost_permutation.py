"""A stateful loader with shuffle=True gets its position back, and not its permutation. Needs 2 ranks."""

from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from torch.utils.data import DataLoader


def start():
    set_seed(0)
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
    return accelerator, accelerator.prepare(DataLoader(range(32), 2, shuffle=True))


accelerator, loader = start()
list(loader)
next(batches := iter(loader))
accelerator.save_state("checkpoint")
accelerator.wait_for_everyone()
expected = [batch.tolist() for batch in batches]
accelerator, loader = start()
accelerator.load_state("checkpoint")
loader.set_epoch(1)
assert (got := [batch.tolist() for batch in loader]) == expected, f"{got}, not {expected}"
