"""Prints the seconds of a training step of 100 million parameters: unwatched, and with its state watched."""

import os
import statistics
import time

import torch
from torch import nn

from pytest_dataorder.rank.identity import this_rank
from pytest_dataorder.rank.recording.optimizers import Optimizers
from pytest_dataorder.rank.recording.state import StateWatch
from pytest_dataorder.records.history import Facts
from pytest_dataorder.records.plan import Plan


def step_seconds():
    model = nn.Sequential(*(nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(8)))
    optimizer, times = torch.optim.AdamW(model.parameters()), []
    for _ in range(5):
        started = time.perf_counter()
        model(torch.randn(4, 128, 1024)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


plain, state = step_seconds(), (facts := Facts()).state
this_rank.pid = os.getpid()
StateWatch(Plan(name="benchmark", ranks=1, workers=0), facts, Optimizers(), lambda: len(state.steps), cuts=[])
print(step_seconds(), plain)
assert len(state.snapshots[4].parameters) == 96
