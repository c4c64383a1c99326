"""A Trainer on iterable data without a length does not resume in that data's second pass."""

import torch
from transformers import Trainer, TrainingArguments


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return ({"x": torch.tensor([float(number)])} for number in range(4))


def seen(checkpoint=None):
    class Model(torch.nn.Linear):
        def forward(self, x):
            numbers.append(int(x))
            return {"loss": super().forward(x).sum()}

    numbers = []
    arguments = TrainingArguments(".", max_steps=10, save_steps=6, per_device_train_batch_size=1, use_cpu=True)
    Trainer(Model(1, 1), arguments, train_dataset=Stream()).train(checkpoint)
    return numbers


expected, got = seen()[6:], seen("checkpoint-6")
assert got == expected, f"{got}, not {expected}"
