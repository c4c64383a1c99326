"""A script that passes every check. The entries of docs/failures.md on state and progress break one line of it."""

import sys
from pathlib import Path

import torch

out = Path(sys.argv[1])
torch.manual_seed(0)
batches = torch.randn(15, 4, 3)
model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1))
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 15)
average = [parameter.detach().clone() for parameter in model.parameters()]

step = 0
checkpoints = list(out.glob("step-*.pt"))
if checkpoints:
    newest = max(checkpoints, key=lambda path: int(path.stem[5:]))
    state = torch.load(newest)
    step = state["step"]
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    scheduler.load_state_dict(state["scheduler"])
    average = state["average"]
    model.eval()
    print("validation loss:", model(batches[0]).square().mean().item())
    model.train()

for batch in batches[step:]:
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()
    for averaged, parameter in zip(average, model.parameters(), strict=True):
        averaged.lerp_(parameter.detach(), 0.1)
    step += 1
    if step % 3 == 0:
        state = {
            "step": step,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "scheduler": scheduler.state_dict(),
            "average": average,
        }
        torch.save(state, out / "unfinished")
        (out / "unfinished").rename(out / f"step-{step}.pt")
