"""A script that starts fast, since it has no optimizer: `light.py FOLDER [SWITCH ...]`."""

import os
import sys
import time
import zlib
from pathlib import Path

import torch
import torch.distributed as dist

out, on = Path(sys.argv[1]), sys.argv[2:].__contains__
if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
torch.manual_seed(0)
rows, model, first = torch.randn(16, 4), torch.nn.Linear(4, 1), 0
encode, decode = (zlib.compress, zlib.decompress) if on("compressed") else (bytes, bytes)


def ids(batch):
    return [row.tolist() for row in batch["input"]]


# The newest checkpoint is named by its absolute path.
if (out / "newest").exists():
    checkpoint = Path(decode((out / "newest").read_bytes()).decode())
    if checkpoint.exists() or not on("lenient"):
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        first = saved["step"] + on("one-ahead")
if dist.is_initialized():
    dist.barrier()  # or rank 0 could save again before a slow rank has loaded
if on("logs"):
    Path("results.txt").write_text("overwritten")

for step in range(first, 1_000_000 if on("endless") else 12):
    epoch, place = divmod(step, 4)
    order = torch.randperm(16, generator=torch.Generator().manual_seed(epoch)).view(4, ranks, -1)
    model(rows[order[place, rank]]).square().mean().backward()
    for parameter in model.parameters():
        if ranks > 1:
            dist.all_reduce(parameter.grad)
        parameter.data -= 0.05 * parameter.grad / ranks
        parameter.grad = None
    if step % 3 == 2 and rank == 0:
        torch.save({"model": model.state_dict(), "step": step + 1}, out / f"step-{step + 1}.pt")
        (out / "newest").write_bytes(encode(bytes(out / f"step-{step + 1}.pt")))
    if step == 4 and on("crashes"):
        raise RuntimeError("as planted")
    if step == 4 and on("hangs"):
        (out / f"hangs-{rank}").touch()
        time.sleep(1000)
