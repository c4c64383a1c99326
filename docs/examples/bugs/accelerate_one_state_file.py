"""All ranks write dl_state_dict.bin, and under dispatch_batches only rank 0 has a position. Needs 2 ranks."""

import time

from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

settings = DataLoaderConfiguration(use_stateful_dataloader=True, dispatch_batches=True)
accelerator = Accelerator(cpu=True, dataloader_config=settings)
loader = accelerator.prepare(DataLoader(range(16), 2))
next(batches := iter(loader))
time.sleep(accelerator.process_index)  # rank 1 writes last
accelerator.save_state("checkpoint")
expected = [batch.tolist() for batch in batches]
accelerator.load_state("checkpoint")
assert (got := [batch.tolist() for batch in loader]) == expected, f"{got}, not {expected}"
