"""Lightning's `Trainer`, on whatever GPUs there are."""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

out, on = Path(sys.argv[1]), sys.argv[2:].__contains__
lightning.seed_everything(0)
rows = torch.randn(32, 5)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.loss = nn.Sequential(nn.Dropout(0.5 * on("dropout")), nn.Linear(4, 1)), nn.MSELoss()

    def training_step(self, batch):
        return self.loss(self.layer(batch[:, :4]), batch[:, 4:])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def train_dataloader(self):
        return DataLoader(rows, 4, sampler=DistributedSampler(rows, self.trainer.world_size, self.global_rank))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


saver = ModelCheckpoint(out, "last", enable_version_counter=False, every_n_train_steps=3 if on("mid-epoch") else None)
device, precision = "cpu" if on("cpu") else "gpu", "16-mixed" if on("fp16") else None
trainer = lightning.Trainer(accelerator=device, devices="auto", precision=precision, max_epochs=4, callbacks=saver)
trainer.fit(Model(), val_dataloaders=DataLoader(rows, 16), ckpt_path=next(out.glob("last.ckpt"), None))
