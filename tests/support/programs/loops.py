"""A training script with a switch for each way in which real ones differ."""

import argparse
import json
import os
import random
import signal
import sys
import threading
import time
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, DistributedSampler

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, default=Path())
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--size", type=int, default=32)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--save-every", type=int, default=3)
parser.add_argument("--order", default="sampler")
parser.add_argument("--load", type=Path)
parser.add_argument("switches", nargs="*")
args = parser.parse_intermixed_args()
on = args.switches.__contains__

if "RANK" in os.environ:
    dist.init_process_group()
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
rows = torch.randn(args.size, 4, generator=torch.Generator().manual_seed(1))
if not on("unseeded-model"):
    torch.manual_seed(args.seed)


class Rows(Dataset):
    def __init__(self):
        self.generator = numpy.random.default_rng(args.seed)

    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        return rows[index] + (self.generator.random() if on("cloned-noise") else 0)


data, own = Rows(), torch.Generator().manual_seed(args.seed)
sampler = DistributedSampler(data, ranks, rank, seed=args.seed + rank * on("seed-per-rank"))
loaders = {
    "sampler": DataLoader(data, 4, sampler=sampler, num_workers=args.workers),
    "global": DataLoader(data, 4, shuffle=True),
    "generator": DataLoader(data, 4, shuffle=True, generator=own),
}


def batches(epoch):
    if on("reseeds"):
        own.manual_seed(args.seed + epoch)
    if not on("no-set-epoch"):
        sampler.set_epoch(epoch)
    if args.order in loaders:
        return loaders[args.order]
    order = list(range(len(rows)))
    if args.order == "by-hand":
        random.Random(args.seed + epoch + 100 * rank * on("seed-per-rank")).shuffle(order)
    else:
        numpy.random.shuffle(order)
    return rows[order[rank::ranks]].split(4)


numpy.random.seed(args.seed)
bare, generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1)), nn.Linear(2, 4)
model = bare if ranks == 1 or on("no-ddp") else nn.parallel.DistributedDataParallel(bare)
model = torch.compile(model) if on("compiled") else model
optimizers = [torch.optim.SGD(each.parameters(), 0 if on("frozen") else 0.05) for each in (bare, generator)]
place = {"epoch": 0, "batch": 0, "step": 0}


def recomputed(x, depth):
    """From a depth of 60 on, autograd goes on in another thread, as it always does for a GPU."""
    sys.setrecursionlimit(10_000)
    return checkpoint(recomputed, x, depth - 1, use_reentrant=True) if depth else generator(x.expand(-1, 2))


def train(x):
    x = x * 2
    if on("diffusion"):
        x = x + torch.randn_like(x)
    if on("adversarial"):
        model(x.requires_grad_()).mean().backward()
        x = (x + 0.01 * x.grad.sign()).detach()
    loss = (recomputed(model(x), 62) if on("recomputes-elsewhere") else model(x)).pow(2).mean()
    if on("gan"):
        noise = torch.randn(4, 2, generator=torch.Generator().manual_seed(place["step"]))
        loss = loss - model(generator(noise).detach()).mean()
    optimizers[0].zero_grad()
    loss.backward()
    optimizers[0].step()
    if on("gan"):
        optimizers[1].zero_grad()
        bare(generator(noise)).mean().backward()
        optimizers[1].step()


def warm_up():
    """Leaves the model as it was."""
    before = {name: value.clone() for name, value in bare.state_dict().items()}
    for _ in range(2):
        model(torch.randn(4, 4)).mean().backward()
        if on("with-steps"):
            optimizers[0].step()
        optimizers[0].zero_grad(set_to_none=False)
    if on("with-steps"):
        bare.load_state_dict(before)


def write(folder, weights, place):
    folder.mkdir(parents=True, exist_ok=True)
    if on("safetensors"):  # last, and the only file that native code writes
        (folder / "place.draft").write_text(json.dumps(place))
        (folder / "place.draft").rename(folder / f"place{rank}.json")
        import_module("safetensors.torch").save_file(weights[0], folder / "weights.safetensors")
        return
    torch.save(weights, folder / f"weights{rank}.pt")
    time.sleep(0.1 * on("background"))
    (folder / f"place{rank}.json").write_text(json.dumps(place))
    if on("large"):
        (folder / "large.bin").write_bytes(bytes([place["step"]]) * 200_000_000)


def save():
    weights = [{name: value.clone() for name, value in each.state_dict().items()} for each in (bare, generator)]
    if on("bfloat16"):
        weights = [{name: value.bfloat16() for name, value in each.items()} for each in weights]
    folder = args.out / ("last" if on("in-place") else f"step-{place['step']}")
    saved = {**place, "batch": place["batch"] - first_batch} if on("counts-from-restart") else dict(place)
    writer = threading.Thread(target=write, args=(folder, weights, saved))
    writer.start() if on("background") else writer.run()


if on("warms-up-first") or (on("warms-up-once") and not args.load):
    warm_up()
if on("finds-its-own"):
    args.load = max(args.out.glob("step-*"), key=os.path.getctime, default=None)
if args.load:
    own_rank = 0 if on("elastic") else rank
    if on("safetensors"):
        bare.load_state_dict(import_module("safetensors.torch").load_file(args.load / "weights.safetensors"))
    elif not on("forgets-weights"):
        for module, weights in zip((bare, generator), torch.load(args.load / f"weights{own_rank}.pt"), strict=True):
            module.load_state_dict(weights)
    place = json.loads((args.load / f"place{own_rank}.json").read_text())
    place["batch"] += on("one-ahead") or (on("rank-1-ahead") and rank == 1)
    if on("rescales"):
        place["batch"] = place["batch"] * place["ranks"] // ranks
place["ranks"] = ranks
if on("warms-up-last"):
    warm_up()
if on("counts-flops"):
    nn.Linear(4, 1, device="meta")(torch.empty(4, 4, device="meta")).mean().backward()


def on_signal(*details):
    signals.append(details)
    if on("hasty"):  # in the middle of a step
        place["batch"] += 1
        save()
        raise SystemExit


signals = []
if on("graceful") or on("hasty") or on("deaf") or on("undeterred"):
    signal.signal(signal.SIGTERM, on_signal)

for epoch in range(place["epoch"], args.epochs):
    first_batch = place["batch"]
    for x in islice(batches(epoch), first_batch, None):
        train(x)
        place["batch"] += 1
        place["step"] += 1
        if on("pictures") and rank == 0:
            torch.save(x, args.out / f"sample-{place['step']}.pt")
            (args.out / "metrics.json").write_text(json.dumps({"step": place["step"]}))
        if place["step"] % args.save_every == 0:
            save()
        if on("agrees"):
            dist.all_reduce(flag := torch.tensor(len(signals)))
            signals += [None] * int(flag)
        if signals and on("graceful"):
            save()
            raise SystemExit
        if signals and on("undeterred"):
            signals.clear()
            save()
    place.update(epoch=epoch + 1, batch=0)
if dist.is_initialized():
    dist.destroy_process_group()
if on("lingers"):
    threading.Thread(target=time.sleep, args=(1000,)).start()
if on("hangs"):
    time.sleep(1000)
if on("exits-hard"):
    os._exit(0)
