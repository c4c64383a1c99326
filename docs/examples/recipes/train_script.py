"""A training script as its owner wrote it, plus the lines that mention `job`."""

import argparse
import shutil
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder

job = pytest_dataorder.current_job()  # None in a real run

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--resume", type=Path)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
name = f"rank{dist.get_rank()}.pt"
sampler = DistributedSampler(range(64), seed=args.seed)
loader = StatefulDataLoader(range(64), batch_size=4, sampler=sampler)

first = 0
if args.resume:
    state = torch.load(args.resume / name)
    first = state["epoch"]
    loader.load_state_dict(state["loader"])

for epoch in range(first, args.epochs):
    sampler.set_epoch(epoch)
    for batch in loader:
        if job:
            job.record(batch, epoch=epoch)
        torch.save({"epoch": epoch, "loader": loader.state_dict()}, args.out / name)
        if job:
            job.checkpoint(lambda folder: shutil.copy(args.out / name, folder))

dist.destroy_process_group()
