"""A transformers Trainer: build it, and return it."""

import pytest
import torch
from transformers import Trainer, TrainingArguments

import pytest_dataorder as dataorder

matrix = dataorder.resume_matrix(ranks=2, ids=lambda batch: batch["index"])


class Model(torch.nn.Linear):
    def forward(self, index, x):
        return {"loss": super().forward(x).sum()}


class Augmented(torch.utils.data.Dataset):
    def __init__(self, seeded):
        self.seeded = seeded

    def __len__(self):
        return 64

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(index) if self.seeded else None
        return {"index": index, "x": torch.rand(2, generator=generator)}


def trainer(job, dataset):
    arguments = TrainingArguments(
        job.dir,
        seed=job.seed,
        num_train_epochs=job.epochs,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
    )
    return Trainer(Model(2, 1), arguments, train_dataset=dataset)


@pytest.mark.xfail(strict=True, reason="augmentation from the global generator is not resumed")
@matrix
def test_global_augmentation(job):
    return trainer(job, Augmented(seeded=False))


@matrix
def test_augmentation_seeded_per_sample(job):
    return trainer(job, Augmented(seeded=True))
