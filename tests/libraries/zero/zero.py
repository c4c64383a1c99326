"""A DeepSpeed ZeRO job: `zero.py [--local_rank=N] FOLDER STAGE [SWITCH ...]`. At its end it prints its last loss."""

import sys
from pathlib import Path

import deepspeed
import torch

out, stage, *switches = (word for word in sys.argv[1:] if not word.startswith("--local_rank"))
steps = 6 if "half" in switches else 12
torch.manual_seed(0)
rows = torch.randn(32, 4)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
config = {"train_micro_batch_size_per_gpu": 4, "zero_optimization": {"stage": int(stage)}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
first = 0
if Path(out, "latest").exists():
    engine.load_checkpoint(out, load_optimizer_states="no-optimizer" not in switches)
    first = engine.global_steps + ("one-ahead" in switches)

steps_per_epoch = 32 // (4 * ranks)
for step in range(first, steps):
    epoch, place = divmod(step, steps_per_epoch)
    order = torch.randperm(32, generator=torch.Generator().manual_seed(epoch)).view(steps_per_epoch, ranks, 4)
    loss = engine(rows[order[place, rank]].to(engine.device)).square().mean()
    engine.backward(loss)
    engine.step()
    if step % 3 == 2:
        engine.save_checkpoint(out)
if rank == 0:
    print("last loss", loss.item())
