"""A Trainer resumes from a checkpoint that a kill left without a generators' file, and ends with other weights."""

import os

import torch
from transformers import Trainer, TrainingArguments, set_seed


class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(torch.nn.functional.dropout(x)).square().sum()}


def weights(checkpoint=None):
    set_seed(0)
    model, rows = Model(8, 1), [{"x": row} for row in torch.randn(8, 8)]
    arguments = TrainingArguments(".", max_steps=6, save_steps=3, per_device_train_batch_size=1, use_cpu=True)
    Trainer(model, arguments, train_dataset=rows).train(checkpoint)
    return model.weight.tolist()


expected = weights()
assert weights("checkpoint-3") == expected
os.remove("checkpoint-3/rng_state.pth")  # on several ranks, rank 0 can finish the checkpoint before another's is there
assert weights("checkpoint-3") == expected, "it went on with other draws"
