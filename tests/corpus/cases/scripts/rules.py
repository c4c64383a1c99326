"""Ordinary ways to write a training loop. Each is sound, and `--fault` plants the bug that goes with it.

Without the plugin: run it, then again with `--die 14` and once more without, and compare the last lines.
"""

import argparse
import json
import os
import shutil
import threading
import time
from itertools import chain, count, islice
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

STYLES = {
    "accumulate": "steps every 3 batches and saves every 4; the bug drops the gradients in between",
    "validate": "validates after it has loaded; the bug stays in eval mode",
    "by-hand": "momentum without torch.optim; the bug does not load it",
    "by-name": "the optimizer gets its parameters in the order of a set, and its state is saved by name; no bug",
    "two-passes": "two forward and backward passes for each batch, as in SAM or a GAN; no bug",
    "switch": "turns an augmentation off from epoch 1 on; the bug does so only in epoch 1",
    "one-iterator": "all epochs come from one iterator, whose shuffle starts anew on a restart; the bug skips a batch",
    "rotate": "keeps two checkpoints; the bug sorts them as text, and so deletes the newest",
    "folder": "writes a folder and renames it; the bug writes it in place, and a restart then finds it half written",
    "heartbeat": "a thread rewrites a status file all the time; no bug",
    "lagging": "shuffles with the epoch's number; the bug gives epochs 0 and 1 one order",
}
parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("style", choices=STYLES)
parser.add_argument("--fault", action="store_true")
parser.add_argument("--new-rng", action="store_true", help="augment, and restore no RNG, like most real scripts")
parser.add_argument("--die", type=int)
args = parser.parse_args()
out, style = args.out, args.style
bug = style if args.fault else None

torch.manual_seed(0)
rows = torch.randn(24, 6)
model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Dropout(0.3 * (style == "validate")), nn.Linear(6, 6))
weights = dict(model.named_parameters())
optimizer = torch.optim.Adam([weights[name] for name in (set(weights) if style == "by-name" else weights)], lr=0.02)
momentum = {name: torch.zeros_like(weight) for name, weight in weights.items()}


class Rows:
    blend = style == "switch"

    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        row = rows[index] + rows[index - 1] / 10 if self.blend else rows[index]
        return row + torch.randn(6) / 100 if args.new_rng else row


def order_of(epoch):
    seed = max(0, epoch - 1) if bug == "lagging" else epoch
    return torch.randperm(24, generator=torch.Generator().manual_seed(seed)).view(6, 4).tolist()


def batches_from(step):
    data = Rows()
    if style == "one-iterator":
        endless = chain.from_iterable(map(order_of, count()))
        first = 1 if bug and step else 0
        yield from islice(DataLoader(data, batch_sampler=endless, generator=torch.Generator()), first, 24 - step)
        return
    for epoch in range(step // 6, 4):
        if epoch == 1 if bug == "switch" else epoch >= 1:
            data.blend = False
        yield from DataLoader(
            data, batch_sampler=order_of(epoch)[max(0, step - 6 * epoch) :], generator=torch.Generator()
        )


def checkpoints(key=lambda path: int(path.name[5:])):
    return sorted(out.glob("step-*"), key=key)


def save(step):
    state = {"step": step, "model": model.state_dict(), "momentum": momentum, "rng": torch.get_rng_state()}
    state["adam"] = {name: optimizer.state.get(weight, {}) for name, weight in weights.items()}
    state["gradients"] = {name: weight.grad for name, weight in weights.items()}
    final = out / f"step-{step}"
    folder = final if bug == "folder" else out / "draft"
    folder.mkdir(exist_ok=True)
    torch.save(state, folder / "state.pt")
    folder.rename(final)
    for old in (checkpoints(str) if bug else checkpoints())[:-2] if style == "rotate" else ():
        shutil.rmtree(out / "old", ignore_errors=True)
        shutil.rmtree(old.rename(out / "old"))


def beat():
    while True:
        (out / "status.json").write_text(json.dumps({"alive": time.time()}))
        time.sleep(0.5)


step = 0
if checkpoints():
    state = torch.load(checkpoints()[-1] / "state.pt")
    step = state["step"]
    model.load_state_dict(state["model"])
    for name, weight in weights.items():
        optimizer.state[weight] = state["adam"][name]
        weight.grad = None if bug == "accumulate" else state["gradients"][name]
    momentum = momentum if bug == "by-hand" else state["momentum"]
    if not args.new_rng:
        torch.set_rng_state(state["rng"])
    model.train(bug != "validate")
    print("resumed at", step)
if style == "heartbeat":
    threading.Thread(target=beat, daemon=True).start()

for x in batches_from(step):
    if step == args.die:
        os._exit(9)
    for target in (x, x.flip(0)) if style == "two-passes" else (x,):
        (model(x) - target).square().mean().backward()
    step += 1
    if style == "by-hand":
        with torch.no_grad():
            for name, weight in weights.items():
                weight -= 0.02 * momentum[name].mul_(0.9).add_(weight.grad)
        model.zero_grad()
    elif style != "accumulate" or step % 3 == 0:
        optimizer.step()
        optimizer.zero_grad()
    if step % {"one-iterator": 6, "rotate": 3}.get(style, 4) == 0:
        save(step)
print("result", sum(weight.double().abs().sum().item() for weight in model.parameters()))
