"""A script with long epochs, and bugs that show only long after a restart: `late.py FOLDER [BUG]`.

Without the plugin: run it, then again with `DIE_AT=STEP` in the environment and once more without, and compare the
last lines. It has four epochs of 20 steps, and saves every 5.
"""

import os
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

file, bug = Path(sys.argv[1], "last.pt"), sys.argv[2:].__contains__
torch.manual_seed(0)
rows, model = torch.randn(40, 4), torch.nn.Linear(4, 1)
step = restarts = 0
if file.exists():
    step, restarts, weights = torch.load(file)
    model.load_state_dict(weights)
    restarts += 1
first_epoch, first_step = divmod(step, 20)


def batches_of(epoch):
    is_the_next = restarts and epoch == first_epoch + 1
    seed, skipped = epoch, first_step if epoch == first_epoch else 0
    if is_the_next and bug("next-epoch-after-epoch-0") and first_epoch == 0:
        seed = 0
    if is_the_next and bug("next-epoch-after-a-second-restart") and restarts > 1:
        seed = 0
    order = torch.randperm(40, generator=torch.Generator().manual_seed(seed)).view(20, 2).tolist()
    if is_the_next and bug("next-epoch-ends-early") and first_step:
        order = order[:-1]
    if restarts and bug("tail-after-an-epochs-end") and epoch == first_epoch and not first_step:
        order = order[:-1]
    return order[skipped:]


for epoch in range(first_epoch, 4 + (restarts > 0 and bug("one-epoch-too-many"))):
    for batch in DataLoader(rows, batch_sampler=batches_of(epoch), generator=torch.Generator()):
        if str(step) == os.environ.get("DIE_AT"):
            os._exit(9)
        model(batch).square().mean().backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad
            parameter.grad = None
        step += 1
        if step % 5 == 0:
            torch.save((step, restarts, model.state_dict()), file)
print(step, model.weight.sum().item())
