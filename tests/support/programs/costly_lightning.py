"""Lightning with shuffle=True, augmentation, averaged weights and early stopping. A switch plants one mistake.

Without the plugin: run it, and again with `die` and then without, and compare the lines that it prints.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import nn
from torch.utils.data import DataLoader

out, workers, on = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:].__contains__
if on("noisy"):
    import noisy  # noqa: F401
seed = next((int(word.removeprefix("seed=")) for word in sys.argv if word.startswith("seed=")), 0)
lightning.seed_everything(seed)
rows = torch.randn(16, 5)


class Augmented:
    def __len__(self):
        return len(rows)

    def __getitem__(self, index):
        return rows[index] + torch.randn(5) / 10


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))

    def training_step(self, batch):
        return (self.net(batch[:, :4]) - batch[:, 4:]).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 100)]


class Averages(lightning.Callback):
    def __init__(self, net):
        self.ema = deepcopy(net).requires_grad_(False)
        self.shadow = [weight.detach().clone() for weight in net.parameters()]

    def on_train_start(self, trainer, model):
        print("starts at", trainer.global_step, "with", self)

    def on_train_batch_end(self, trainer, model, *_):
        for weight, *averages in zip(model.parameters(), self.ema.parameters(), self.shadow, strict=True):
            for average in averages:
                average.lerp_(weight.detach(), 0.1)

    def on_train_epoch_start(self, trainer, model):
        print("epoch", trainer.current_epoch, "with", self, flush=True)
        if on("die") and trainer.current_epoch == 3:
            os._exit(9)

    def state_dict(self):
        return {"ema": self.ema.state_dict(), "shadow": self.shadow}

    def load_state_dict(self, state):
        if not on("no-ema"):
            self.ema.load_state_dict(state["ema"])
        if not on("no-shadow"):
            self.shadow = state["shadow"]

    def __str__(self):
        return f"ema {sum(map(torch.sum, self.ema.parameters())):.5f}, shadow {sum(map(torch.sum, self.shadow)):.5f}"


class InThePool(TorchCheckpointIO):
    """Saves in the background. Unless it copies the tensors first, training changes them meanwhile."""

    pool = ThreadPoolExecutor(1)

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        self.pool.submit(
            super().save_checkpoint, checkpoint if on("saves-live-tensors") else deepcopy(checkpoint), path
        )
        time.sleep(0.1)  # a tiny model is written before the next step ends, and a real one is not


model = Model()
callbacks = [Averages(model.net), EarlyStopping("loss", patience=9), ModelCheckpoint(out, "{step}", save_top_k=-1)]
trainer = lightning.Trainer(
    plugins=[InThePool()] * on("pool"),
    accelerator="cpu",
    max_epochs=4,
    callbacks=callbacks,
    enable_progress_bar=False,
    logger=False,
)
by = str if on("sorted-by-name") else lambda path: int(path.stem.removeprefix("step="))
trainer.fit(
    model,
    DataLoader(Augmented(), 4, shuffle=True, num_workers=workers),
    DataLoader(rows, 16),
    ckpt_path=max(out.glob("step=*.ckpt"), key=by, default=None),
)
