"""The Trainer cells that run.py times."""

import pytest
import torch
from transformers import Trainer, TrainingArguments

import pytest_dataorder as dataorder


class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}


@pytest.mark.parametrize("repetition", range(4), ids="again{}".format)
@dataorder.resume_matrix(ranks=2)
def test_trainer(job, repetition):
    arguments = TrainingArguments(job.dir, seed=job.seed, num_train_epochs=job.epochs, per_device_train_batch_size=4)
    return Trainer(Model(1, 1), arguments, train_dataset=[{"x": torch.tensor([float(row)])} for row in range(64)])
