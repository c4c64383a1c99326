"""Prints the GB/s of job.record on image batches, and of hashing the same memory."""

import statistics
import tempfile
import time
from pathlib import Path

import torch
import xxhash

import pytest_dataorder as dataorder


def speed(action, batches):
    started = time.perf_counter()
    for batch in batches:
        action(batch)
    return sum(batch.nbytes for batch in batches) / (time.perf_counter() - started) / 1e9


def measure(job, log):
    batches = [torch.rand(64, 3, 224, 224, generator=torch.Generator().manual_seed(seed)) for seed in range(8)] * 4
    record = speed(lambda batch: job.record(batch, epoch=0), batches)
    with log.open("a") as file:
        print(record, speed(lambda batch: xxhash.xxh3_64_intdigest(batch.numpy().data), batches), file=file)


with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "log")
    dataorder.run(measure, ranks=1, checks=["repeat", "variety"], arguments={"log": log})
    print(
        *(
            statistics.median(map(float, column))
            for column in zip(*map(str.split, log.read_text().splitlines()), strict=True)
        )
    )
