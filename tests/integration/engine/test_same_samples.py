"""`harmless` and `allow={"values": True}` need proof that a restart has the same samples."""

import itertools
import random

import pytest
import torch
from packing import documents
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.usefixtures("no_diagnosis")


class Mixture(IterableDataset):
    """Two sources whose samples are changed by torch's global RNG, which no checkpoint has."""

    def __init__(self, seed, forgets=None):
        self.forgets = forgets
        self.state = {"picker": random.Random(seed), "first": 0, "second": 0, "buffer": []}

    def take(self):
        (source,) = self.state["picker"].choices(["first", "second"])
        self.state[source] += 1
        return self.state[source] + 100 * (source == "second")

    def state_dict(self):
        return {**self.state, "picker": self.state["picker"].getstate()}

    def load_state_dict(self, state):
        self.state["picker"].setstate(state["picker"])
        self.state |= {name: value for name, value in state.items() if name not in ("picker", self.forgets)}


class NoisyImages(Mixture):
    def __iter__(self):
        while True:
            yield self.take() + torch.rand(3) / 10


class MaskedText(Mixture):
    corpus = documents(0, 200)

    def __iter__(self):
        while True:
            while len(self.state["buffer"]) < 16:
                self.state["buffer"] = self.state["buffer"] + self.corpus[self.take()]
            row, self.state["buffer"] = self.state["buffer"][:16], self.state["buffer"][16:]
            yield torch.tensor(row).masked_fill(torch.rand(16) < 0.15, 2000)


@pytest.mark.parametrize(
    ("kind", "forgets"),
    [
        (NoisyImages, None),
        (NoisyImages, "first"),
        (NoisyImages, "second"),
        (MaskedText, None),
        (MaskedText, "second"),
        (MaskedText, "buffer"),
    ],
)
def test_random_values_do_not_hide_what_a_mixture_forgot(results, kind, forgets):
    def build(job):
        torch.manual_seed(job.seed)
        return StatefulDataLoader(kind(job.seed, forgets), 2)

    def result(**allow):
        return results(build, steps=24, checks="mid-epoch-0", allow=allow)["mid-epoch-0"]

    strict = result()
    assert (strict.status, strict.harmless) == ("failed", forgets is None)
    assert result(values=True, order=True).status == ("failed" if forgets else "passed")


class IgnoresItsIndex:
    def __init__(self, position):
        self.position = position

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        self.position += 1
        return torch.full((3,), float(self.position))


@pytest.mark.parametrize("skips", [0, 3])
def test_the_right_indices_prove_nothing_if_the_dataset_ignores_them(results, skips):
    def train(job):
        done = int((job.resume_from / "step").read_text()) if job.resume_from else 0
        dataset = IgnoresItsIndex(2 * done + skips * bool(done))
        for step, batch in enumerate(DataLoader(dataset, 2, sampler=range(2 * done, 2 * job.steps)), done + 1):
            job.record(batch, epoch=0)
            job.checkpoint(lambda folder, step=step: (folder / "step").write_text(str(step)))

    found = results(train, steps=24, checks="mid-epoch-0", allow={"values": True})
    assert found["mid-epoch-0"].status == ("failed" if skips else "passed")


class MadeUp(IterableDataset):
    """Each document is made from its number as it is read. A fixed RNG would make the ranks' documents equal."""

    def __init__(self, job, is_packed):
        self.first, self.is_packed = 1000 * job.rank, is_packed

    def __iter__(self):
        buffer = []
        for number in itertools.count(self.first):
            rng = random.Random(number)
            buffer += rng.choices(range(1, 2000), k=rng.randint(12, 60))
            if not self.is_packed:
                buffer += [0] * (60 - len(buffer))
            while len(buffer) >= 60:
                yield torch.tensor(buffer[:60])
                del buffer[:60]


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_corpus_that_an_rng_makes_up_is_shared_out_correctly(results, is_packed):
    found = results(lambda job: DataLoader(MadeUp(job, is_packed), 2), ranks=2, steps=12, checks="partition")
    assert (found["partition"].status, found["partition"].notes) == ("passed", ())
