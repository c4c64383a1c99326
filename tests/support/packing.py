"""Token streams made without a loader or a process, and recorded as a rank would record them."""

import random
from copy import deepcopy
from itertools import accumulate

import numpy

from pytest_dataorder.rank.recording.digest import digest_of
from pytest_dataorder.rank.recording.rows import RowReader
from pytest_dataorder.records.history import Batch, Facts, Stream

WORDS = range(1, 2000)
_ZIPF = list(accumulate(1 / word for word in WORDS))


def documents(seed, count):
    """Words follow Zipf's law, as in text, so short phrases recur. 0 ends a document."""
    rng = random.Random(seed)
    return [[*rng.choices(WORDS, cum_weights=_ZIPF, k=rng.randint(12, 40)), 0] for _ in range(count)]


class Mixture:
    """One worker's share of two sources, which it mixes by weight and packs."""

    def __init__(self, sources, seed, width=32):
        self.sources, self.width = sources, width
        self.rng = random.Random(seed)
        self.positions = [0] * len(sources)
        self.buffer = []

    def batch(self, rows=2):
        while len(self.buffer) < rows * self.width:
            (source,) = self.rng.choices(range(len(self.sources)), [0.7, 0.3][: len(self.sources)])
            self.buffer += self.sources[source][self.positions[source] % len(self.sources[source])]
            self.positions[source] += 1
        tokens, self.buffer = self.buffer[: rows * self.width], self.buffer[rows * self.width :]
        return numpy.array(tokens).reshape(rows, -1)

    def saved(self):
        return deepcopy(self, {id(self.sources): self.sources})


def batches_of(workers, steps):
    return [workers[step % len(workers)].batch() for step in range(steps)]


def packed(texts, width=16, rows=2):
    """Packs documents into batches, and drops what is left over."""
    tokens = [token for text in texts for token in text]
    whole = len(tokens) // (rows * width) * rows * width
    return list(numpy.array(tokens[:whole]).reshape(-1, rows, width))


def recorded(*epochs, first_epoch=0, **facts):
    reader = RowReader()
    labels, digests, batches = [], [], []
    for label, epoch in enumerate(epochs, first_epoch):
        for batch in epoch:
            digest = digest_of(batch, watch=reader.see)
            labels.append(label)
            digests.append(digest.whole)
            batches.append(Batch(None, digest.fields, reader.take()))
    return Stream(labels, digests, digests, batches, (), Facts(**facts))
