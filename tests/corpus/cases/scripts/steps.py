"""Training steps of many shapes. The data resumes exactly unless `--fault` says so; no generator is saved."""

import argparse
import os
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("style")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--fault", default="")
args = parser.parse_args()
if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

torch.manual_seed(0)
rows, labels = torch.randn(24, 6), torch.randint(3, (24,))
net = nn.ModuleDict({"main": nn.Linear(6, 3), "back": nn.Linear(3, 6), "critic": nn.Linear(6, 1)})
net.prompt = nn.Parameter(torch.zeros(6))
optimizer = torch.optim.Adam([net.prompt, *net.main.parameters(), *net.back.parameters()], lr=0.02)
critic_optimizer = torch.optim.Adam(net.critic.parameters(), lr=0.02)
main = nn.parallel.DistributedDataParallel(net.main) if ranks > 1 else net.main
parts = {"net": net, "optimizer": optimizer, "critic": critic_optimizer}
path, step = args.out / "last.pt", 0
if resumed := path.exists():
    state = torch.load(path)
    step = 0 if args.fault == "starts-over" else state["step"]
    for name, part in parts.items():
        if args.fault != f"no-{name}":
            part.load_state_dict(state[name])
if resumed and args.fault == "labels":
    labels = labels.roll(1)


class Stream(IterableDataset):
    def __init__(self, order, seed):
        self.order, self.generator = order, torch.Generator().manual_seed(seed)

    def __iter__(self):
        for index in self.order:
            yield rows[index] * (1 + torch.rand((), generator=self.generator) / 4), labels[index]


def loader_for(epoch):
    seed = 0 if args.fault == "one-order" else epoch + 100 * (resumed and args.fault == "order")
    order = torch.randperm(24, generator=torch.Generator().manual_seed(1000 * args.seed + seed)).tolist()
    order = order[: 24 // ranks] if args.fault == "not-split" else order[rank::ranks]
    if args.style == "augmented-stream":
        return DataLoader(Stream(order, 10 * epoch + rank), 4 // ranks)
    return DataLoader(TensorDataset(rows, labels), 4 // ranks, sampler=order)


def train(x, y):
    if args.style == "prompt":
        cross_entropy(main(x + net.prompt), y).backward()
    elif args.style == "autoencoder":
        code = main(x)
        (net.back(code + torch.randn_like(code)) - x).square().mean().backward()
    elif args.style == "functional":
        weights = dict(main.named_parameters())
        gradients = torch.func.grad(lambda w: cross_entropy(torch.func.functional_call(main, w, x), y))(weights)
        for name, weight in weights.items():
            weight.grad = gradients[name].detach()
    elif args.style == "gan":
        fake = net.back(torch.randn(len(x), 3, generator=torch.Generator().manual_seed(step)))
        critic_optimizer.zero_grad()
        net.critic(x).sigmoid().mean().neg().backward()
        net.critic(fake.detach()).sigmoid().mean().backward()
        critic_optimizer.step()
        net.critic(fake).mean().neg().backward()
    else:
        cross_entropy(main(x), y).backward()
    optimizer.step()
    optimizer.zero_grad()


for epoch in range(step // 6, 3):
    for x, y in islice(loader_for(epoch), step % 6, None):
        train(x, y)
        step += 1
        if step % 4 == 0 and rank == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"step": step}, path)
        if step % 4 == 0 and args.style == "saliency":
            probe = torch.ones(2, 6, requires_grad=True)
            main(probe).sum().backward()
            optimizer.zero_grad()
