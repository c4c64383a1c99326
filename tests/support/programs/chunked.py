"""A language model with a constant mask, whose head has a backward pass for each chunk. Its weights are not seeded."""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader


class Decoder(nn.Embedding):
    def forward(self, tokens, mask):
        return mask @ super().forward(tokens)


file, on = Path(sys.argv[1], "last.pt"), sys.argv[2:].__contains__
texts = torch.randint(50, (16, 5), generator=torch.Generator().manual_seed(0))
model, first = nn.ModuleDict({"decoder": Decoder(50, 8), "head": nn.Linear(8, 50)}), 0
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if file.exists():
    first, weights = torch.load(file)
    model.load_state_dict(weights)
    first += on("one-ahead")

for step, text in list(enumerate(DataLoader(texts, 2)))[first:]:
    hidden = model["decoder"](text[:, :-1], torch.ones(4, 4).tril())
    chunks = [chunk.detach().requires_grad_() for chunk in hidden.chunk(2, 1)]
    for chunk, labels in zip(chunks, text[:, 1:].chunk(2, 1), strict=True):
        nn.functional.cross_entropy(model["head"](chunk).flatten(0, 1), labels.flatten()).backward()
    hidden.backward(torch.cat([chunk.grad for chunk in chunks], 1))
    optimizer.step()
    optimizer.zero_grad()
    if step % 3 == 2:
        torch.save((step + 1, model.state_dict()), file)
