"""Written for GPUs, with no thought of a CPU."""

import os
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler

file, lag = Path(sys.argv[1], "last.pt"), int(sys.argv[2])
dist.init_process_group("nccl")
rank = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
torch.cuda.set_device(rank)
device = torch.device("cuda", rank)
torch.manual_seed(0)
torch.cuda.manual_seed_all(0)
print(torch.cuda.get_device_name(), torch.cuda.max_memory_allocated(), torch.cuda.is_bf16_supported())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1, device="cuda")

    def forward(self, x):
        return checkpoint(
            lambda h: self.last(h + torch.ones(8, device="cuda")), self.norm(self.first(x)), use_reentrant=False
        )


model = nn.SyncBatchNorm.convert_sync_batchnorm(Model().cuda().to(rank))
model = torch.compile(nn.parallel.DistributedDataParallel(model, device_ids=[rank], output_device=rank))
optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)
scaler = torch.amp.GradScaler("cuda")
rows = torch.randn(32, 4, generator=torch.Generator(device="cuda").manual_seed(1), device=f"cuda:{rank}")
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows), pin_memory=True, generator=torch.Generator())
step = 0
if file.exists():
    state = torch.load(file, map_location=f"cuda:{rank}")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    scaler.load_state_dict(state["scaler"])
    torch.cuda.set_rng_state(state["generators"][rank].cpu())
    step = state["step"] - lag

for epoch in range(step // len(loader), 3):
    loader.sampler.set_epoch(epoch)
    for x in islice(loader, step % len(loader), None):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = x.pin_memory().to(device, non_blocking=True) + torch.randn(4, 4, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(x).pow(2).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        step += 1
        if step % 3 == 0:
            generators = [None] * dist.get_world_size()
            dist.all_gather_object(generators, torch.cuda.get_rng_state())
            if rank == 0:
                parts = {
                    "model": model.state_dict(),
                    "optimizer": optimizer.state_dict(),
                    "scaler": scaler.state_dict(),
                }
                torch.save({**parts, "step": step, "generators": generators}, file)
            dist.barrier(device_ids=[rank])
dist.destroy_process_group()
