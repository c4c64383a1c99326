"""A `Trainer` with augmentation and averaged weights, which finds its own checkpoint. A switch plants one mistake.

Without the plugin: run it, and again with `die` and then without, and compare the lines that it prints.
"""

import os
import shutil
import sys
from copy import deepcopy
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

out, on = Path(sys.argv[1]), sys.argv[2:].__contains__
if on("noisy"):
    import noisy  # noqa: F401
seed = next((int(word.removeprefix("seed=")) for word in sys.argv if word.startswith("seed=")), 0)
set_seed(seed)
model = GPT2LMHeadModel(GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=1))
ema = deepcopy(model).requires_grad_(False)
tokens = torch.randint(1, 50, (32, 8))


class Masked:
    def __len__(self):
        return len(tokens)

    def __getitem__(self, index):
        return {"input_ids": tokens[index] * (torch.rand(8) > 0.2), "labels": tokens[index]}


class Average(TrainerCallback):
    def on_train_begin(self, arguments, state, control, **_):
        print("starts at", state.global_step, "with", total(ema))

    def on_step_end(self, arguments, state, control, **_):
        for average, weight in zip(ema.parameters(), model.parameters(), strict=True):
            average.lerp_(weight.detach(), 0.1)
        if control.should_save and on("deletes-first") and state.is_world_process_zero:
            for old in out.glob("checkpoint-*"):
                shutil.rmtree(old)
        if on("die") and state.global_step == 9:
            os._exit(9)

    def on_save(self, arguments, state, control, **_):
        print("saves at", state.global_step, "with", total(ema), flush=True)
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        if state.is_world_process_zero:
            folder = out / f"checkpoint-{state.global_step}"
            torch.save(ema.state_dict(), folder / "ema.pt")
            (folder / "complete").touch()


def total(module):
    return round(sum(map(torch.sum, module.parameters())).item(), 5)


saved = out.glob("checkpoint-*/trainer_state.json" if on("takes-unfinished") else "checkpoint-*/complete")
last = max((file.parent for file in saved), key=lambda path: int(path.name.partition("-")[2]), default=None)
if last and not on("no-ema") and (last / "complete").exists():
    ema.load_state_dict(torch.load(last / "ema.pt"))
arguments = TrainingArguments(
    out, per_device_train_batch_size=4, max_steps=12, seed=seed, save_steps=3, use_cpu=True, disable_tqdm=True
)
Trainer(model, arguments, train_dataset=Masked(), callbacks=[Average()]).train(
    resume_from_checkpoint=last and str(last)
)
print("ends with", total(model))
