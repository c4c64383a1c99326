"""A script for a GPU that uses what only a real one has: `on_a_gpu.py FOLDER [SWITCH ...]`."""

import fcntl
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

file, on = Path(sys.argv[1], "last.pt"), sys.argv[2:].__contains__
if on("needs-it-all"):  # The lock stands for the GPU's memory, which does not suffice for two runs.
    memory = Path(tempfile.gettempdir(), "memory").open("w")  # noqa: SIM115 (held until the end)
    try:
        fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB") from None
    time.sleep(0.3)
if on("never-fits") or (on("loading-does-not-fit") and file.exists()):
    raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 200.00 GiB")

torch.manual_seed(0)
rows = torch.randn(32, 8)
model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
first = 0
if file.exists():
    first, weights, buffers = torch.load(file)
    model.load_state_dict(weights)
    optimizer.load_state_dict(buffers)
    first += on("one-ahead")

call = model
if on("graphed"):
    call = torch.cuda.make_graphed_callables(model, (rows[:4].cuda(),))
if on("triton"):
    import triton
    import triton.language as tl

    @triton.jit
    def double(source, target, size: tl.constexpr):
        places = tl.arange(0, size)
        tl.store(target + places, 2 * tl.load(source + places))

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, values):
            doubled = torch.empty_like(values)
            double[(1,)](values.contiguous(), doubled, values.numel())
            return doubled

        @staticmethod
        def backward(context, gradient):
            return 2 * gradient

    model[2].register_forward_hook(lambda layer, inputs, output: Double.apply(output))

for step in range(first, 24):
    order = torch.randperm(32, generator=torch.Generator().manual_seed(step // 8)).view(8, 4)
    call(rows[order[step % 8]].cuda()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 4:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), file)
