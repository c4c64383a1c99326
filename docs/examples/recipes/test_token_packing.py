"""An endless loader that packs documents into rows of tokens."""

import random

import pytest
import torch

import pytest_dataorder as dataorder

DOCUMENTS = [[100 * number + token for token in range(3 + number % 7)] for number in range(24)]
ROW = 16


class Packer:
    def __init__(self, job):
        self.rank, self.world_size, self.seed = job.rank, job.world_size, job.seed
        self.taken, self.buffer = 0, []

    def next_document(self):
        lap, index = divmod(self.taken * self.world_size + self.rank, len(DOCUMENTS))
        self.taken += 1
        return random.Random(f"{self.seed} {lap}").sample(DOCUMENTS, len(DOCUMENTS))[index]

    def __iter__(self):
        while True:
            while len(self.buffer) < ROW:
                self.buffer += self.next_document()
            row, self.buffer = self.buffer[:ROW], self.buffer[ROW:]
            yield torch.tensor(row)

    def state_dict(self):
        return {"taken": self.taken, "buffer": self.buffer}

    def load_state_dict(self, state):
        self.taken, self.buffer = state["taken"], state["buffer"]


# One rank goes round the 138 tokens in under 9 steps. The cuts fall at steps 6 and 20, so
# one comes before the data wraps around and one after, and both are followed by a wrap.
matrix = dataorder.resume_matrix(steps=27)


@matrix
def test_packer(job):
    return Packer(job)


@pytest.mark.xfail(strict=True, reason="broken on purpose")
@matrix
def test_packer_that_forgets_its_buffer(job):
    class Forgetful(Packer):
        def state_dict(self):
            return {"taken": self.taken, "buffer": []}

    return Forgetful(job)
