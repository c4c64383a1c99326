"""A correct script of any size, in three epochs: its parameters, steps and checkpoints are arguments."""

import argparse
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("--width", type=int, default=16)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--steps", type=int, default=18)
parser.add_argument("--every", type=int, default=4)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--pause", type=float, default=0, help="seconds in each step")
parser.add_argument("--fault", choices=["no-optimizer", "not-resumed", "one-ahead", "saves-an-old-step"])
args = parser.parse_args()

torch.manual_seed(0)
per_epoch = -(-args.steps // 3)
data = TensorDataset(torch.randn(per_epoch * args.batch, 16), torch.randn(per_epoch * args.batch, 1))
hidden = [layer for _ in range(args.layers) for layer in (nn.Linear(args.width, args.width), nn.Tanh())]
model = nn.Sequential(nn.Linear(16, args.width), *hidden, nn.Linear(args.width, 1))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
step = 0
if (saves := sorted(args.out.glob("step-*.pt"))) and args.fault != "not-resumed":
    state = torch.load(saves[-1])
    step = state["step"] + (args.fault == "one-ahead")
    for name, part in parts.items():
        if args.fault != f"no-{name}":
            part.load_state_dict(state[name])
    del state

while step < args.steps:
    epoch, place = divmod(step, per_epoch)
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(epoch))[place * args.batch :].tolist()
    for x, y in DataLoader(data, args.batch, sampler=order[: (args.steps - step) * args.batch]):
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        step += 1
        if args.pause:
            time.sleep(args.pause)
        with open(args.out / "log.txt", "a") as log:
            print(step, loss.item(), file=log)
        if args.fault == "saves-an-old-step" and step % args.every == args.every // 2:
            old_weights = {name: value.clone() for name, value in model.state_dict().items()}
        if step % args.every == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            state |= {"model": old_weights} if args.fault == "saves-an-old-step" else {}
            torch.save(state | {"step": step}, args.out / f"step-{step:07}.pt")
