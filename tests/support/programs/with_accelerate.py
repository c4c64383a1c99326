"""accelerate's own way to save and resume."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration, set_seed
from torch import nn
from torch.utils.data import DataLoader

out, on = Path(sys.argv[1]), sys.argv[2:].__contains__
if on("noisy"):
    import noisy  # noqa: F401
seed = next((int(word.removeprefix("seed=")) for word in sys.argv if word.startswith("seed=")), 0)
set_seed(seed)
configuration = DataLoaderConfiguration(use_seedable_sampler=True)
precision = "fp16" if on("fp16") else None
accelerator = Accelerator(dataloader_config=configuration, gradient_accumulation_steps=2, mixed_precision=precision)
model = nn.Sequential(nn.Dropout(0.5 * on("dropout")), nn.Linear(4, 1))
rows, generator = torch.randn(48, 4), torch.Generator() if on("own-generator") else None
augment = (lambda batch: torch.stack(batch) + torch.randn(len(batch), 4) / 10) if on("augments") else None
loader = DataLoader(rows, 4, shuffle=True, generator=generator, collate_fn=augment)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01), loader)
step = 0
if saved := sorted(out.glob("step-*")):
    accelerator.load_state(saved[-1])
    step = int(saved[-1].name.removeprefix("step-"))

for epoch in range(step // len(loader), 3):
    loader.set_epoch(epoch)
    for x in accelerator.skip_first_batches(loader, 0 if on("no-skip") else step % len(loader)):
        with accelerator.accumulate(model):
            accelerator.backward(model(x).pow(2).mean())
            optimizer.step()
            optimizer.zero_grad()
        step += 1
        if step % 4 == 0:
            accelerator.save_state(out / f"step-{step:03}")
accelerator.end_training()
