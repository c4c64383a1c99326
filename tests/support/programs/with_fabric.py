"""Lightning Fabric, configured through Hydra."""

from itertools import islice
from pathlib import Path

import hydra
import torch
from lightning import Fabric
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler


@hydra.main(version_base=None)
def main(config):
    fabric = Fabric(accelerator="cuda", devices=8, precision=config.get("precision"))
    fabric.launch()
    fabric.seed_everything(config.seed)
    model = nn.Linear(4, 1)
    model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), 0.01))
    rows = torch.randn(32, 4, generator=torch.Generator().manual_seed(1))
    sampler = DistributedSampler(rows, fabric.world_size, fabric.global_rank, seed=config.seed)
    loader = DataLoader(rows, 4, sampler=sampler)
    if config.wrapped:  # Fabric's wrapper counts the epochs itself, from 0
        loader = fabric.setup_dataloaders(loader)
    state = {"model": model, "optimizer": optimizer, "step": 0}
    if Path(config.file).exists():
        fabric.load(config.file, state)
    for epoch in range(state["step"] // len(loader), 3):
        sampler.set_epoch(epoch)
        for x in islice(loader, state["step"] % len(loader), None):
            fabric.backward(model(x).pow(2).mean())
            optimizer.step()
            optimizer.zero_grad()
            state["step"] += 1
            if state["step"] % 3 == 0:
                fabric.save(config.file, state)


main()
