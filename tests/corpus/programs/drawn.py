"""A training script whose every trait is a word of its command. ../generated_scripts.py draws those words.

To get its verdict without the plugin, TRACE names a file for what really happens, and KILL the step at which it dies.
"""

import json
import os
import random
import shutil
import signal
import sys
from copy import deepcopy
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy, kl_div
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info

out, words = Path(sys.argv[1]), dict(word.split("=", 1) for word in sys.argv[2:])
it = SimpleNamespace(**{"load": None} | {name: int(text) if text.isdigit() else text for name, text in words.items()})
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
if ranks > 1:
    dist.init_process_group("gloo", os.environ.get("STORE"), rank=rank, world_size=ranks)

torch.manual_seed(0)
rows, labels = torch.randn(it.size, 6), torch.randint(3, (it.size,))
per_epoch = it.size // (ranks * it.batch * it.accumulate)
for seed in (torch.manual_seed, numpy.random.seed, random.seed):
    seed(it.seed)

net = nn.ModuleDict(
    {"main": nn.Sequential(nn.Linear(6, 8), nn.Tanh(), *[nn.Dropout(0.2)] * it.dropout, nn.Linear(8, 3))}
)
net.update({"back": nn.Linear(3, 6), "critic": nn.Linear(6, 1), "frozen": nn.Linear(6, 6).requires_grad_(False)})
net.prompt = nn.Parameter(torch.zeros(6))
net["cell"], hidden = nn.GRUCell(6, 6), torch.zeros(it.batch, 6)
ema = deepcopy(net.main).requires_grad_(False).train(not it.dropout)
trained = [each for name, each in net.named_parameters() if each.requires_grad and "critic" not in name]
groups = [[each] for each in trained] if it.style == "optimizer-each" else [trained]
parts, optimizers = {"net": net, "ema": ema}, []
if not it.by_hand:
    optimizers = [torch.optim.Adam(group, 0.02) for group in groups]
    parts["critic"] = critic_optimizer = torch.optim.Adam(net.critic.parameters(), 0.02)
    parts["scheduler"] = scheduler = torch.optim.lr_scheduler.LambdaLR(optimizers[0], lambda step: 1 / (1 + step / 9))
# State in plain variables.
kept = {"momentum": [torch.zeros_like(each) for each in trained] * it.by_hand, "loss-weight": 0.1 if it.plain else 1}
kept["shadow"] = [each.detach().clone() for each in net.main.parameters()] * it.plain
main = nn.parallel.DistributedDataParallel(net.main) if it.ddp and ranks > 1 else net.main
parts |= {f"optimizer {number}": each for number, each in enumerate(optimizers)}
for seed in (torch.manual_seed, numpy.random.seed, random.seed):
    seed(it.seed + 1 + rank)
step = 0
unseeded = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "little"))


def jitter(gradient):
    """Moves a twentieth of the values by 0.5%, as an H100 does in bfloat16."""
    moved = torch.rand(gradient.shape, generator=unseeded) < 0.05
    return gradient * (1 + 0.005 * moved * torch.randn(gradient.shape, generator=unseeded).sign())


for weight in trained if it.noisy else ():
    weight.register_hook(jitter)


def trace(*event):
    if "TRACE" in os.environ:
        with open(f"{os.environ['TRACE']}.{rank}", "a") as file:
            print(json.dumps(event), file=file)


def die_at(moment):
    if os.environ.get("KILL") == moment:
        os.killpg(0, signal.SIGKILL)


def sample(epoch, index):
    noise = {
        "none": lambda: 0,
        "seeded": lambda: numpy.random.default_rng([it.seed, epoch, rank, index]).normal(),
        "torch": lambda: torch.randn(6),
        "numpy": lambda: numpy.random.normal(),
        "python": lambda: random.uniform(-1, 1),
    }
    return rows[index] + noise[it.augment]() / 10, labels[index], index


class Table(Dataset):
    def __len__(self):
        return it.size

    def __getitem__(self, index):
        return sample(self.epoch, index)


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for indices in self.batches[worker.id :: worker.num_workers] if worker else self.batches:
            yield from (sample(self.epoch, index) for index in indices)


data = Stream() if it.source == "stream" else Table()


def batches(epoch):
    key = [it.seed, epoch * (it.fault != "one-order"), rank * (it.fault == "seed-per-rank")]
    order = random.Random(str(key + ["again"] * (it.fault == "other-order" and resumed))).sample(
        range(it.size), it.size
    )
    mine = order[rank * (it.fault != "not-split") :: ranks]
    data.epoch, data.batches = epoch, [mine[at : at + it.batch] for at in range(0, len(mine), it.batch)]
    if it.source == "none":
        return (default_collate([sample(epoch, index) for index in indices]) for indices in data.batches)
    how = {"batch_size": it.batch} if it.source == "stream" else {"batch_sampler": data.batches}
    return DataLoader(data, num_workers=it.workers, **how)


def update(*optimizers):
    for optimizer in optimizers:
        for weight in optimizer.param_groups[0]["params"] if ranks > 1 and not it.ddp else ():
            if weight.grad is not None:
                dist.all_reduce(weight.grad)
        optimizer.step()
        optimizer.zero_grad()


def update_by_hand():
    for weight, momentum in zip(trained, kept["momentum"], strict=True):
        if weight.grad is not None:
            if ranks > 1 and not it.ddp:
                dist.all_reduce(weight.grad)
            weight.data.sub_(momentum.mul_(0.9).add_(weight.grad), alpha=0.02)
            weight.grad = None


def train_a_gan(x):
    generator = torch.Generator().manual_seed(1000 * step + 10 * (number % it.accumulate) + rank)
    fake = net.back(torch.randn(len(x), 3, generator=generator))
    if it.style == "gan-generator-first":
        net.critic(fake).mean().neg().backward()
    critic_optimizer.zero_grad()
    net.critic(x).sigmoid().mean().neg().backward()
    net.critic(fake.detach()).sigmoid().mean().backward()
    update(critic_optimizer)
    if it.style == "gan":
        net.critic(fake).mean().neg().backward()


def train_by_function(x, y):
    weights = {name: each.detach() for name, each in main.named_parameters()}
    gradients = torch.func.grad(lambda w: cross_entropy(torch.func.functional_call(main, w, x), y))(weights)
    for name, weight in main.named_parameters():
        weight.grad = gradients[name] + (0 if weight.grad is None else weight.grad)


def loss_of(x, y):
    global hidden
    if it.style == "prompt":
        return cross_entropy(main(x + net.prompt), y)
    if it.style == "autoencoder":
        code = main(x)
        return (net.back(code + torch.randn_like(code)) - x).square().mean()
    if it.style == "criterion":
        return nn.CrossEntropyLoss()(main(x), y)
    if it.style == "masked":
        return (cross_entropy(main(x), y, reduction="none") * (y != 0)).mean()
    if it.style == "soft-labels":
        return (main(x) - (nn.functional.one_hot(y, 3) + torch.rand(len(y), 3) / 10)).square().mean()
    if it.style == "recomputed":
        return cross_entropy(checkpoint(main, x.requires_grad_(), use_reentrant=True), y)
    if it.style == "distilled":
        logits = main(x)
        return cross_entropy(logits, y) + kl_div(logits.log_softmax(1), ema(x).softmax(1), reduction="batchmean")
    if it.style == "probe":
        with torch.no_grad():
            x = net.frozen(x)
    if it.style == "recurrent":
        x = net.cell(x, hidden)
        hidden = x.detach()
    if it.style == "adversarial":
        cross_entropy(main(x.requires_grad_()), y).backward()
        x = (x + x.grad.sign() / 20).detach()
        main.zero_grad()
    return cross_entropy(main(x), y)


def train(x, y):
    if it.style.startswith("gan"):
        train_a_gan(x)
    elif it.style == "functional":
        train_by_function(x, y)
    else:
        (kept["loss-weight"] * loss_of(x, y)).backward()


def evaluate():
    with torch.no_grad():
        cross_entropy(net.main(rows[:4]), labels[:4]).item()
    if it.style == "saliency":
        net.main(rows[:2].clone().requires_grad_()).sum().backward()
        net.zero_grad()


def saved():
    if it.layout == "last":
        return list(out.glob("last.pt"))
    found = out.glob("step-*") if it.layout == "files" else (each.parent for each in out.glob("step-*/done"))
    if it.fault == "takes-unfinished":
        found = out.glob("step-*")
    return sorted(found, key=lambda path: int(path.name.removeprefix("step-")))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def write(state):
    for old in saved() if it.fault == "deletes-first" else ():
        remove(old)
    final = out / ("last.pt" if it.layout == "last" else f"step-{step}")
    draft = final if it.fault == "in-place" else out / "draft"
    if it.layout == "folders":
        draft = final / "state.pt"
        final.mkdir(exist_ok=True)
    with open(draft, "wb") as file:
        die_at(f"saving {step}")
        torch.save(state, file)
    (final / "done").touch() if it.layout == "folders" else draft.replace(final)
    if it.find == "pointer":
        (out / "pointer.draft").write_text(final.name)
        (out / "pointer.draft").replace(out / "pointer")
    for old in sorted(saved(), key=str if it.fault == "deletes-newest" else saved().index)[:-2]:
        remove(old)


def save():
    evaluate()
    trace_the_state()
    own = hidden, [each.grad for each in net.parameters()] * it.across
    by_rank = [own] * ranks
    if ranks > 1:
        dist.all_gather_object(by_rank, own)
    if rank == 0:
        write({name: part.state_dict() for name, part in parts.items()} | kept | {"step": step, "by rank": by_rank})
    if ranks > 1:
        dist.barrier()
    die_at(f"after {step}")


def latest():
    if it.find == "argument":
        return it.load and Path(it.load)
    if it.find == "pointer":
        return out / (out / "pointer").read_text() if (out / "pointer").exists() else None
    return max(saved(), key=str if it.fault == "sorted-by-name" else saved().index, default=None)


def trace_the_state():
    moments = [each["exp_avg"] for optimizer in optimizers for each in optimizer.state.values()]
    gradients = [each.grad for each in trained if each.grad is not None] * it.across
    tensors = net.parameters(), ema.parameters(), moments, gradients, kept["momentum"], kept["shadow"]
    sums = [sum(each.abs().sum().item() for each in group) for group in tensors]
    trace("state", step, [*sums, it.by_hand or scheduler.last_epoch, kept["loss-weight"], net.main.training])


if resumed := bool(path := latest()):
    state = torch.load(path / "state.pt" if path.is_dir() else path)
    for name, part in parts.items():
        if it.fault != f"no-{name.split()[0]}":
            part.load_state_dict(state[name])
    kept |= {name: state[name] for name in kept if it.fault != f"no-{name}"}
    step, (hidden, gradients) = state["step"], state["by rank"][rank]
    for weight, gradient in zip(net.parameters(), gradients * (it.fault != "drops-gradients"), strict=False):
        weight.grad = gradient
    net.main.train(it.fault != "eval-mode")
    labels = labels.roll(int(it.fault == "labels"))
trace_the_state()

first, skipped = divmod(step, per_epoch)
if resumed:
    skipped = {"position-lost": 0, "one-ahead": skipped + 1, "one-behind": max(0, skipped - 1)}.get(it.fault, skipped)
for epoch in range(first, 3):
    start = (skipped * it.accumulate + it.across * resumed) * (epoch == first)
    for number, (x, y, indices) in enumerate(islice(batches(epoch), start, None), start + 1):
        trace("batch", epoch, indices.tolist(), y.tolist())
        train(x, y)
        if number % it.accumulate:
            if it.across and step and step % (it.every or per_epoch) == 0:
                save()
            continue
        if it.by_hand:
            update_by_hand()
        else:
            update(*optimizers)
            scheduler.step()
        for average, weight in zip(kept["shadow"], net.main.parameters(), strict=False):
            average.lerp_(weight.detach(), 0.1)
        kept["loss-weight"] += 0.02 * it.plain
        for average, weight in zip(ema.parameters(), net.main.parameters(), strict=True):
            average.lerp_(weight.detach(), 0.1)
        step += 1
        if not it.across and step % (it.every or per_epoch) == 0:
            save()
if ranks > 1:
    dist.destroy_process_group()
