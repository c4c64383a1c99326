"""FSDP2, FSDP1 or DDP, saved with torch.distributed.checkpoint."""

import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.utils.data import DataLoader, DistributedSampler

out, on = Path(sys.argv[1]), sys.argv[2:].__contains__
dist.init_process_group("nccl" if on("cuda") else "gloo")
mesh = init_device_mesh("cuda" if on("cuda") else "cpu", (dist.get_world_size(),))
if on("noisy"):
    import noisy  # noqa: F401
seed = next((int(word.removeprefix("seed=")) for word in sys.argv if word.startswith("seed=")), 0)
torch.manual_seed(seed)
model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 4))
if on("ddp"):
    model = nn.parallel.DistributedDataParallel(model)
elif on("fsdp1"):
    model = FullyShardedDataParallel(model, device_id=dist.get_rank(), use_orig_params=True)
else:
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    model.to_empty(device=mesh.device_type)  # as after a start on the meta device
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
# The draws of a sharded model depend on the number of ranks, and the data must not.
rows = torch.randn(64 if on("ddp") else 32, 4, generator=torch.Generator().manual_seed(seed))
torch.manual_seed(seed + 1 + dist.get_rank())
augment = (lambda batch: torch.stack(batch) + torch.randn(len(batch), 4) / 10) if on("augments") else None
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows, seed=seed), collate_fn=augment)
saving, step, side_group = None, 0, dist.new_group(backend="gloo")


def state():
    weights, buffers = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": buffers, "step": torch.tensor(step)}


saved = sorted(out.glob("step-*") if on("takes-any-folder") else (file.parent for file in out.glob("*/.metadata")))
saved += [Path(word.removeprefix("from=")) for word in sys.argv if word.startswith("from=")]
if saved:
    dcp.load(loaded := state(), checkpoint_id=saved[-1])
    set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
    step = int(loaded["step"]) - on("one-behind")
    if on("loses-moments-elsewhere") and dist.get_world_size() == 1:
        optimizer.state.clear()
    if on("by-epoch"):  # it was saved on two ranks
        step = step // 4 * len(loader)

for epoch in range(step // len(loader), 3):
    loader.sampler.set_epoch(epoch)
    for x in islice(loader, step % len(loader), None):
        model(x).pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if step % 3 == 0 and on("background"):
            if saving:
                saving.result()
            saving = dcp.async_save(state(), checkpoint_id=out / f"step-{step:03}", process_group=side_group)
        elif step % (len(loader) if on("by-epoch") else 3) == 0:
            dcp.save(state(), checkpoint_id=out / f"step-{step:03}")
if saving:
    saving.result()
dist.destroy_process_group()
