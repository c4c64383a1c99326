"""A trainer's state after a resume, and a kill while it saves."""

import pytest
import torch
from transformers import Trainer, TrainingArguments

import pytest_dataorder as dataorder

matrix = dataorder.resume_matrix(ranks=1, checks=["state", "torn"], max_states=6)


class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(torch.nn.functional.dropout(x)).pow(2).sum()}


def trainer(job, **more):
    data = [{"x": row} for row in torch.arange(64.0).reshape(32, 2)]
    return Trainer(Model(2, 1), TrainingArguments(job.dir, seed=job.seed, **more), train_dataset=data)


@pytest.mark.xfail(strict=True, reason="the optimizer and the learning rate start over")
@matrix
def test_only_the_model_is_saved(job):
    return trainer(job, save_only_model=True)


@matrix
def test_all_is_saved(job):
    return trainer(job)
