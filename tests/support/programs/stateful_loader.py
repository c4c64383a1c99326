"""Trains for one epoch on a StatefulDataLoader. With `forgets`, a restart does not load the loader's state."""

import sys
from pathlib import Path

import torch
from torchdata.stateful_dataloader import StatefulDataLoader

checkpoint = Path(sys.argv[1], "last.pt")
torch.manual_seed(0)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = StatefulDataLoader(torch.arange(16.0).unsqueeze(1), batch_size=2)

if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    if "forgets" not in sys.argv:
        loader.load_state_dict(saved["loader"])

for step, batch in enumerate(loader):
    optimizer.zero_grad()
    model(batch).mean().backward()
    optimizer.step()
    if step == 2:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)
