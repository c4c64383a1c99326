import random

import torch
from torch.utils.data import Dataset, IterableDataset
from transformers import Trainer, TrainingArguments

from . import BATCH, DATA, setup


class Model(torch.nn.Linear):
    def forward(self, id, x):
        return {"loss": super().forward(x).sum()}


class Rows(Dataset):
    def __init__(self, noise=0):
        self.noise = noise

    def __len__(self):
        return len(DATA)

    def __getitem__(self, index):
        return {"id": index, "x": index + self.noise * torch.rand(1)}


class Stream(IterableDataset):
    def __init__(self, seed):
        self.seed, self.epoch = seed, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = random.Random(f"{self.seed} {self.epoch}").sample(DATA, len(DATA))
        return ({"id": index, "x": torch.ones(1)} for index in order)


def trainer(job, dataset, **arguments):
    arguments = TrainingArguments(
        job.dir,
        seed=job.seed,
        num_train_epochs=job.epochs,
        per_device_train_batch_size=BATCH,
        dataloader_num_workers=job.workers,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        **arguments,
    )
    return Trainer(Model(1, 1), arguments, train_dataset=dataset)


@setup()
def map_style(job):
    """map-style data"""
    return trainer(job, Rows())


@setup(ranks=1, workers=2)
def workers(job):
    """map-style data"""
    return trainer(job, Rows())


@setup()
def accumulation(job):
    """gradient accumulation over 4 of an epoch's 6 batches"""
    return trainer(job, Rows(), gradient_accumulation_steps=4)


@setup()
def max_steps(job):
    """`max_steps` that ends inside an epoch"""
    return trainer(job, Rows(), max_steps=15)


@setup(ranks=1)
def augmentation(job):
    """augmentation from torch's global generator"""
    return trainer(job, Rows(noise=1))


@setup(ranks=1)
def ignore_data_skip(job):
    """`ignore_data_skip=True`"""
    return trainer(job, Rows(), ignore_data_skip=True)


@setup()
def iterable(job):
    """iterable data without a length, over 3 epochs"""
    return trainer(job, Stream(job.seed), max_steps=18)


@setup()
def iterable_one_pass(job):
    """iterable data without a length, within one pass"""
    return trainer(job, Stream(job.seed), max_steps=6)
