"""An ordinary training script that knows nothing of the plugin. Without --reseed it resumes on the wrong data."""

import argparse
from itertools import islice
from pathlib import Path

import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--resume", type=Path)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--reseed", action="store_true")
args = parser.parse_args()

torch.manual_seed(args.seed)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters())
shuffler = torch.Generator().manual_seed(args.seed)
loader = DataLoader(TensorDataset(torch.randn(32, 4), torch.randn(32, 1)), 4, shuffle=True, generator=shuffler)

step = 0
if args.resume:
    step, weights, buffers = torch.load(args.resume)
    model.load_state_dict(weights)
    optimizer.load_state_dict(buffers)

for epoch in range(step // len(loader), 3):
    if args.reseed:
        shuffler.manual_seed(args.seed + epoch)
    for x, y in islice(loader, step % len(loader), None):
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if step % 3 == 0:
            torch.save((step, model.state_dict(), optimizer.state_dict()), args.out / f"step-{step}.pt")
