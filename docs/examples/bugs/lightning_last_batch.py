"""A StatefulDataLoader that is restored on an epoch's last batch loses the next epoch."""

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.demos.boring_classes import BoringModel
from torchdata.stateful_dataloader import StatefulDataLoader


def steps(ckpt_path=None):
    saver = ModelCheckpoint(".", "{step}", every_n_train_steps=4, save_top_k=-1)
    trainer = Trainer(accelerator="cpu", max_epochs=3, callbacks=saver, logger=False)
    trainer.fit(BoringModel(), StatefulDataLoader(torch.zeros(4, 32)), ckpt_path=ckpt_path)
    return trainer.global_step


expected, got = steps(), steps("step=4.ckpt")
assert got == expected, f"{got} steps, not {expected}"
