"""A correct script with more state than a model and an optimizer. Each switch adds a trait or plants a bug.

Without the plugin: run it, and again with `die` and then without, and compare the last lines.
"""

import os
import random
import sys
from copy import deepcopy
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

out, on = Path(sys.argv[1]), sys.argv[2:].__contains__
if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
torch.manual_seed(0)
rows = torch.randn(16 * ranks, 6)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.2 * on("dropout")), nn.Linear(8, 1))
judged = deepcopy(model)  # a scratch copy, which needs no saving
groups = [{"params": model[0].parameters(), "lr": 0.03}, {"params": model[3].parameters(), "lr": 0.02}]
optimizer = torch.optim.Adam(groups)
unseeded = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "little"))
if on("very-noisy"):
    model[0].weight.register_hook(lambda gradient: gradient * (1 + torch.randn(8, 6, generator=unseeded) / 3))
if on("noisy"):
    import noisy  # noqa: F401


class Rows:
    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        if on("augments"):
            return rows[index] + torch.randn(6) / 10 + random.random() / 10 + numpy.random.rand() / 10
        return rows[index]


def save(epoch, is_best):
    """Renames a folder into place and links to it. The best model is a hard link, as in timm."""
    (draft := out / "draft").mkdir(exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch, "best": best}
    torch.save(state | {"rng": torch.get_rng_state()}, draft / "state.pt")
    if on("own-format"):
        (draft / "extra.blob").write_bytes(bytes(100))
    final = draft.rename(out / f"epoch-{epoch}")
    (out / "link").symlink_to(final.name)
    (out / "link").replace(out / "latest")
    if is_best:
        (out / "best.pt").unlink(missing_ok=True)
        os.link(final / "state.pt", out / "best.pt")


first, best = 0, float("inf")
if (out / "latest").exists():
    state = torch.load(out / "latest/state.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    first = state["epoch"] + 1
    best = best if on("loses-best") else state["best"]
    torch.set_rng_state(state["rng"])
    if on("peeks"):
        next(iter(DataLoader(rows)))
    if on("reseeds"):
        torch.manual_seed(0)
    model[0].requires_grad_(not on("freezes"))
net = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
sampler = DistributedSampler(rows, ranks, rank)
loader = DataLoader(Rows(), 4, sampler=sampler, num_workers=2 * on("workers"))

for epoch in range(first, 4):
    if epoch == 2 and on("die"):
        os._exit(9)
    sampler.set_epoch(epoch)
    for x in loader:
        optimizer.zero_grad()
        (net(x) - 3).square().mean().backward()
        optimizer.step()
    judged.load_state_dict(model.state_dict())
    with torch.no_grad():
        error = (judged.eval()(rows) - 0.3).square().mean().item()  # it grows as the model overfits
    is_best, best = error < best, min(error, best)
    if rank == 0:
        save(epoch, is_best)
if rank == 0:
    print("best at", torch.load(out / "best.pt")["epoch"], sum(each.sum().item() for each in model.parameters()))
