"""A script that adds noise to its batches on the GPU, if there is one.

It draws with `torch.rand` alone, whose values are the same for each release of torch and each CPU that we tried.
Those of `torch.randn` depend on the CPU.
"""

import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
rows = torch.rand(24, 6)
model = torch.nn.Linear(6, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

for _ in range(2):
    for batch in DataLoader(rows, 4, shuffle=True):
        noisy = batch.to(device) + torch.rand(batch.shape, device=device)
        model(noisy).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save(model.state_dict(), Path(sys.argv[1], "last.pt"))
