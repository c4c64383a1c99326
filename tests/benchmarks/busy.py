"""A script whose training outweighs its imports: 48 steps in three epochs, with a checkpoint after every third."""

import sys
import time
from pathlib import Path

import torch

file = Path(sys.argv[1], "last.pt")
torch.manual_seed(0)
rows, layer = torch.randn(16 * 256, 256), torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.LayerNorm(256))
model, first = torch.nn.Sequential(*[layer] * 40), 0
optimizer = torch.optim.SGD(model.parameters(), 0.001)
if file.exists():
    first, weights = torch.load(file)
    layer.load_state_dict(weights)

started = time.perf_counter()
for step in range(first, 48):
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(int(sys.argv[2]) + step // 16))
    batch = rows[order.view(16, -1)[step % 16]]
    torch.nn.functional.mse_loss(model(batch), batch).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 3 == 2:
        torch.save((step + 1, layer.state_dict()), file)
print(time.perf_counter() - started)
