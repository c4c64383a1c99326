"""An own loop that really trains, with a switch for each way of losing its state or tearing its checkpoint."""

import json
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.data import DistributedSampler


class Training:
    def __init__(self, job, *switches, lr=0.01):
        self.job, self.on = job, switches.__contains__
        self.rows = torch.randn(16 * job.world_size, 8, generator=torch.Generator().manual_seed(1))
        self.sampler = DistributedSampler(self.rows, seed=job.seed)
        torch.manual_seed(job.seed + (self.on("frozen-lost") and bool(job.resume_from)))
        frozen = nn.Linear(8, 8).requires_grad_(False)
        torch.manual_seed(job.seed)
        # The bias before the norm has a gradient that is nothing but rounding.
        self.bare = nn.Sequential(
            frozen, nn.Linear(8, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1)
        )
        self.model = self.bare
        if self.on("sharded"):
            for part in (self.bare[1], self.bare):
                fsdp.fully_shard(part)
        elif job.world_size > 1:
            self.model = nn.parallel.DistributedDataParallel(self.bare)
        body, head = (list(part.parameters()) for part in (self.bare[1:3], self.bare[5]))
        self.optimizers = [torch.optim.AdamW(body, lr), torch.optim.SGD(head, lr, momentum=0.9)]
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizers[0], lambda step: 1 / (1 + step))
        torch.manual_seed(job.seed + job.rank)
        self.done = 0

    def run(self):
        if self.job.resume_from:
            self.load(self.job.resume_from)
        self.job.checkpoint(self.save)
        for epoch in range(self.done // 4, self.job.epochs):
            self.sampler.set_epoch(epoch)
            for batch in self.rows[list(self.sampler)].split(4)[self.done % 4 :]:
                self.job.record(batch, epoch=epoch)
                with torch.autocast("cpu", torch.bfloat16, enabled=self.on("autocast")):
                    self.model(batch).float().pow(2).mean().backward()
                self.done += 1
                if not (self.on("accumulates") and self.done % 2):
                    self.step()
                elif not self.on("saves-anytime"):
                    continue
                self.job.checkpoint(self.save)

    def step(self):
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.scheduler.step()

    def save(self, folder):
        rank = self.job.rank
        draft = folder / ("draft" if self.on("renames") else "last")
        draft.mkdir(exist_ok=True)
        if self.on("sharded"):
            dcp.save(self.shards(), checkpoint_id=draft)
        else:
            state = [part.state_dict() for part in (self.bare, *self.optimizers)]
            torch.save(state, draft / f"model{rank}.pt")
        torch.save((self.scheduler.state_dict(), torch.get_rng_state()), draft / f"rest{rank}.pt")
        done = self.done if self.done != getattr(self, "loaded", None) or not self.on("forgets-at-once") else 0
        (draft / f"place{rank}.json").write_text(json.dumps(done))
        if not self.on("no-barrier"):
            dist.barrier()
        if self.on("renames") and rank == 0:
            self.publish(draft, folder / "last")

    def publish(self, draft, final):
        if self.on("no-barrier"):  # links, so that the other ranks can finish writing
            final.symlink_to(draft.name)
        else:
            os.rename(draft, final)

    def shards(self):
        weights, buffers = get_state_dict(self.bare, self.optimizers)
        return {"model": weights, "optimizers": buffers}

    def load(self, folder):
        folder, rank = folder / "last", self.job.rank
        if not folder.exists():
            return
        if self.on("sharded"):
            dcp.load(shards := self.shards(), checkpoint_id=folder)
            buffers = shards["optimizers"]
            set_state_dict(self.bare, self.optimizers, model_state_dict=shards["model"], optim_state_dict=buffers)
            if self.on("optimizer-lost"):
                self.optimizers[0].state.clear()
        elif (folder / f"model{rank}.pt").exists():
            self.load_whole(*torch.load(folder / f"model{rank}.pt"))
        if not (folder / f"place{rank}.json").exists() and not self.on("strict"):
            return
        schedule, generator = torch.load(folder / f"rest{rank}.pt")
        if not self.on("scheduler-lost"):
            self.scheduler.load_state_dict(schedule)
        if not self.on("generator-lost"):
            torch.set_rng_state(generator)
        self.done = self.loaded = json.loads((folder / f"place{rank}.json").read_text()) - self.on("one-behind")

    def load_whole(self, weights, *buffers):
        lost = {"frozen-lost": "0.", "buffers-lost": "2.running", "head-lost": "5."}
        prefixes = tuple(prefix for switch, prefix in lost.items() if self.on(switch))
        self.bare.load_state_dict(
            {name: value for name, value in weights.items() if not name.startswith(prefixes)}, False
        )
        for switch, optimizer, state in zip(("optimizer-lost", "momentum-lost"), self.optimizers, buffers, strict=True):
            optimizer.load_state_dict({**state, "state": {}} if self.on(switch) else state)


def training(*switches, **settings):
    return lambda job: Training(job, *switches, **settings).run()
