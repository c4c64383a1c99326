"""A sound script at sizes and under conditions that toy scripts never reach. `--fault` plants one bug."""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

FAULTS = ["no-optimizer", "no-rng", "no-ema", "crashes-once", "skips-once", "no-optimizer-on-other-ranks"]
parser = argparse.ArgumentParser()
parser.add_argument("out", type=Path)
parser.add_argument("--steps", type=int, default=24)
parser.add_argument("--every", type=int, default=5, help="steps between saves")
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--jitter", action="store_true", help="gradients differ from run to run, as with GPU kernels")
parser.add_argument("--fault", choices=FAULTS)
args = parser.parse_args()
if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

torch.manual_seed(0)
steps_per_epoch = args.steps // 3
data = torch.utils.data.TensorDataset(torch.randn(steps_per_epoch * 4, 8), torch.randn(steps_per_epoch * 4, 1))
dropout = nn.Dropout(0.1 if args.fault == "no-rng" or args.jitter else 0)
model = nn.Sequential(nn.Linear(8, args.width), nn.Linear(args.width, args.width), dropout, nn.Linear(args.width, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
emas = [[weight.detach().clone() for weight in model.parameters()] for _ in range(2)]
unseeded = torch.Generator().manual_seed(int.from_bytes(os.urandom(7), "little"))


def jitter(gradient):
    """On an H100 in bf16, single values moved by 0.5% between equal runs."""
    moved = torch.rand(gradient.shape, generator=unseeded) < 0.05
    return gradient * (1 + 0.005 * moved * torch.randn(gradient.shape, generator=unseeded).sign())


for weight in model.parameters() if args.jitter else ():
    weight.register_hook(jitter)

step = 0
if saves := sorted(args.out.glob("step-*")):
    state = torch.load(saves[-1] / "state.pt")
    step = state["step"]
    model.load_state_dict(state["model"])
    on_other_ranks = args.fault == "no-optimizer-on-other-ranks" and state["ranks"] != ranks
    if args.fault != "no-optimizer" and not on_other_ranks:
        optimizer.load_state_dict(state["optimizer"])
    if args.fault != "no-rng":
        torch.set_rng_state(state["rng"])
    for index in range(args.fault == "no-ema", 2):
        emas[index] = torch.load(saves[-1] / f"ema_{index}.pt")
    marker = Path(tempfile.gettempdir(), "it-happened")  # stands for a race that is lost now and then
    if args.fault in ("crashes-once", "skips-once") and step == 2 * args.every and not marker.exists():
        marker.touch()
        step += 1 if args.fault == "skips-once" else 1 // 0
net = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

while step < args.steps:
    epoch, done = divmod(step, steps_per_epoch)
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(epoch)).view(-1, 4)
    batches = order[done:, rank::ranks].tolist()
    for x, y in torch.utils.data.DataLoader(data, batch_sampler=batches, generator=torch.Generator()):
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
        for ema, rate in zip(emas, (0.1, 0.5), strict=True):
            for average, weight in zip(ema, model.parameters(), strict=True):
                average.lerp_(weight.detach(), rate)
        step += 1
        if step % args.every == 0 and rank == 0:
            (draft := args.out / "draft").mkdir(exist_ok=True)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "rng": torch.get_rng_state()}
            torch.save(state | {"step": step, "ranks": ranks}, draft / "state.pt")
            for index, ema in enumerate(emas):
                torch.save(ema, draft / f"ema_{index}.pt")
            draft.rename(args.out / f"step-{step:06}")
print("result", *(sum(each.double().abs().sum().item() for each in part) for part in (model.parameters(), *emas)))
