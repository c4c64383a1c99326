"""A loader from setup_dataloaders overrides set_epoch with its own count, which is 0 after a restart."""

from lightning import Fabric
from torch.utils.data import DataLoader, DistributedSampler

sampler = DistributedSampler(range(8), 1, 0)
loader = Fabric(accelerator="cpu").setup_dataloaders(DataLoader(range(8), sampler=sampler))
sampler.set_epoch(5)
next(iter(loader))
assert sampler.epoch == 5, f"epoch {sampler.epoch}, not 5"
