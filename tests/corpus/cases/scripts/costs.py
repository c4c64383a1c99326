"""A script with augmentation, averaged weights, a best model and rotating checkpoints. `--fault` plants one mistake.

Without the plugin: run it, and again with `--die 14` and then without, and compare the lines that it prints.
"""

import argparse
import os
import threading
import time
from copy import deepcopy
from itertools import islice
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("--fault", default="")
parser.add_argument("--every", type=int, default=6, help="steps between saves; an epoch has 6")
parser.add_argument("--new-draws", action="store_true", help="do not restore the generator, like most real scripts")
parser.add_argument(
    "--old-draws", action="store_true", help="neither restore nor reseed it, so the first draws come again"
)
parser.add_argument("--shuffle", action="store_true", help="shuffle=True in place of a sampler")
parser.add_argument("--background", action="store_true")
parser.add_argument("--decay", action="store_true", help="a schedule whose whole state is the optimizer's rate")
parser.add_argument("--die", type=int)
args = parser.parse_args()
fault, out, started = args.fault, args.out, time.time()
images = torch.randn(24, 6, generator=torch.Generator().manual_seed(1))


class Augmented:
    def __len__(self):
        return len(images)

    def __getitem__(self, index):
        return images[index] + torch.randn(6) / 10


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))
ema = deepcopy(model).requires_grad_(False)
shadow = [weight.detach().clone() for weight in model.parameters()]  # an average that is no module
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1000])  # a short run never gets there
if args.decay:
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
parts = {"model": model, "ema": ema, "optimizer": optimizer, "scheduler": scheduler}
sampler = DistributedSampler(images, 1, 0)
own_order = {"sampler": sampler, "generator": torch.Generator()}
loader = DataLoader(Augmented(), 4, **({"shuffle": True} if args.shuffle else own_order))
step, best, losses, writer = 0, float("inf"), [], None


def replace(name, value):
    torch.save(value, out / f"unfinished-{name}")
    os.replace(out / f"unfinished-{name}", out / name)


def checkpoints():
    found = out.glob("step-*.pt")
    return sorted(found, key=str if fault == "sorted-by-name" else lambda path: int(path.stem[5:]))


def write(state):
    if fault == "in-place":
        torch.save(state, out / "step-0.pt")
        return
    if fault == "two-files":
        replace("optimizer.pt", state.pop("optimizer"))
    for old in checkpoints() if fault == "deletes-first" else ():
        old.unlink()
    replace(f"step-{state['step']}.pt", state)
    for old in sorted(out.glob("step-*.pt"), key=lambda path: int(path.stem[5:]))[:-4]:
        old.unlink()


def save():
    global writer
    state = {name: part.state_dict() for name, part in parts.items()}
    state |= {"step": step, "best": best, "shadow": shadow, "generator": torch.get_rng_state()}
    state |= {
        "seconds": time.time() - started,
        "mean_loss": sum(losses) / len(losses),
        "pid": os.getpid(),
    }  # for people
    if not args.background:
        write(state)
        return
    if writer:
        writer.join()
    writer = threading.Thread(target=write, args=[state if fault == "saves-live-tensors" else deepcopy(state)])
    writer.start()
    time.sleep(0.05)  # a tiny model is written before the next step ends, and a real one is not


if checkpoints():
    state = torch.load(checkpoints()[-1])
    if fault == "two-files":
        state["optimizer"] = torch.load(out / "optimizer.pt")
    for name, part in parts.items():
        if fault != f"no-{name}":
            part.load_state_dict(state[name])
    shadow = shadow if fault == "no-shadow" else state["shadow"]
    best = best if fault == "no-best" else state["best"]
    step = len((out / "loss.log").read_text().splitlines()) if fault == "step-from-log" else state["step"]
    step = {"epoch-again": (step - 1) // 6 * 6, "next-epoch": (step + 5) // 6 * 6}.get(fault, step)
    if args.new_draws:
        torch.manual_seed(step)
    elif not args.old_draws:
        torch.set_rng_state(state["generator"])
    print("resumed at", step)

for epoch in range(step // 6, 4):
    sampler.set_epoch(epoch)
    batches = (
        islice(loader, step % 6, len(loader))
        if args.shuffle
        else DataLoader(loader.dataset, 4, sampler=list(sampler)[step % 6 * 4 :], generator=torch.Generator())
    )
    for x in batches:
        if step == args.die:
            os._exit(9)
        loss = (model(x) - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        losses.append(loss.item())
        with (out / "loss.log").open("a") as log:
            print(loss.item(), file=log)
        for weight, *averages in zip(model.parameters(), ema.parameters(), shadow, strict=True):
            for average in averages:
                average.lerp_(weight.detach(), 0.05)
        if fault != "scheduler-after-save":
            scheduler.step()
        if step % 6 == 0:
            with torch.no_grad():
                error = (model.eval()(images) - 0.3).square().mean().item()  # it grows as the model overfits
            model.train()
            if error < best:
                best = error
                replace("best.pt", {"step": step, "model": model.state_dict()})
        if step % args.every == 0:
            save()
        elif step % 6 == 3:
            replace(f"export-{step}.pt", model.state_dict())  # weights alone, and no checkpoint
        if fault == "scheduler-after-save":
            scheduler.step()

if writer:
    writer.join()
replace("final.pt", shadow)
sums = {"model": model.parameters(), "ema": ema.parameters(), "shadow": shadow}
print({name: round(sum(each.sum().item() for each in weights), 5) for name, weights in sums.items()}, end=" ")
print("best at", torch.load(out / "best.pt")["step"], "scheduler at", scheduler.last_epoch)
