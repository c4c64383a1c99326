"""A training script that prints the seconds of its median step."""

import statistics
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)]
model = nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Linear(128, 1000))
optimizer, times = torch.optim.AdamW(model.parameters()), []
for tokens in DataLoader(torch.randint(1000, (480, 33), generator=torch.Generator().manual_seed(0)), 8):
    started = time.process_time()
    inputs, labels = tokens[:, :-1], tokens[:, 1:]
    losses = nn.functional.cross_entropy(model(inputs).flatten(0, 1), labels.flatten(), reduction="none")
    (losses * (labels.flatten() > 0)).mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    times.append(time.process_time() - started)
print("seconds of a step:", statistics.median(times))
