"""On real streaming libraries, a failure counts tokens or samples without `ids`, and names no variable falsely."""

import re

import datasets
import pytest
import torch
from packing import documents
from torch.utils.data import IterableDataset
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

COUNTS = r"\d (token|sample)s? w(as|ere) (skipped|trained on)"


def source(seed):
    return datasets.Dataset.from_dict({"text": documents(seed, 200)}).to_iterable_dataset(num_shards=2)


def interleaved(job):
    return datasets.interleave_datasets([source(1), source(2)], probabilities=[0.7, 0.3], seed=job.seed)


def shuffled(job):
    return source(1).shuffle(seed=job.seed, buffer_size=16)


def padded(examples):
    return torch.tensor([[*example["text"], *[0] * (41 - len(example["text"]))] for example in examples])


class Packer(IterableDataset):
    def __init__(self, stream, saves_its_buffer):
        self.stream, self.saves_its_buffer, self.leftover = stream, saves_its_buffer, []

    def __iter__(self):
        examples = iter(self.stream)
        while True:
            while len(self.leftover) < 17:
                self.leftover = self.leftover + next(examples)["text"]
            row, self.leftover = self.leftover[:17], self.leftover[17:]
            yield torch.tensor(row)

    def state_dict(self):
        return {"stream": self.stream.state_dict(), "leftover": self.leftover if self.saves_its_buffer else []}

    def load_state_dict(self, state):
        self.stream.load_state_dict(state["stream"])
        self.leftover = state["leftover"]


class PackingNode(nodes.BaseNode):
    def __init__(self, upstream, saves_its_buffer):
        super().__init__()
        self.upstream, self.saves_its_buffer, self.leftover = upstream, saves_its_buffer, []

    def reset(self, initial_state=None):
        super().reset(initial_state)
        self.upstream.reset(initial_state and initial_state["upstream"])
        self.leftover = initial_state["leftover"] if initial_state else []

    def next(self):
        while len(self.leftover) < 17:
            self.leftover = self.leftover + next(self.upstream)
        row, self.leftover = self.leftover[:17], self.leftover[17:]
        return torch.tensor(row)

    def get_state(self):
        return {"upstream": self.upstream.state_dict(), "leftover": self.leftover if self.saves_its_buffer else []}


def with_datasets(job, saves_its_buffer):
    return StatefulDataLoader(Packer(interleaved(job), saves_its_buffer), 2, num_workers=job.workers)


def with_nodes(job, saves_its_buffer):
    sources = {name: nodes.IterableWrapper(documents(seed, 200)) for seed, name in enumerate(["code", "web"])}
    mixture = nodes.MultiNodeWeightedSampler(sources, {"code": 0.7, "web": 0.3}, seed=job.seed)
    return nodes.Loader(nodes.Mapper(nodes.Batcher(PackingNode(mixture, saves_its_buffer), 2), torch.stack))


@pytest.fixture
def resumed(results, with_diagnosis):
    def of(factory, **options):
        result = results(factory, checks="mid-epoch-0", ranks=1, steps=40, **options)["mid-epoch-0"]
        print(result.message)
        return result

    return of


@pytest.mark.parametrize(("build", "workers"), [(with_datasets, 0), (with_datasets, 1), (with_nodes, 0)])
def test_a_packer_over_a_mixture(resumed, build, workers):
    assert resumed(lambda job: build(job, saves_its_buffer=True), workers=workers).status == "passed"
    failure = resumed(lambda job: build(job, saves_its_buffer=False), workers=workers)
    assert re.search(COUNTS, failure.message)
    assert [cause.partition(" ")[0].endswith(".leftover") for cause in failure.causes] == [True]


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_shuffle_buffer_that_datasets_does_not_save(resumed, is_packed):
    def build(job):
        if is_packed:
            return StatefulDataLoader(Packer(shuffled(job), saves_its_buffer=True), 2)
        return StatefulDataLoader(shuffled(job), 2, collate_fn=padded)

    failure = resumed(build)
    assert re.search(COUNTS, failure.message)
    named = [cause for cause in failure.causes if "at the checkpoint" in cause]
    assert all("BufferShuffled" in cause or "of __iter__ (iterable_dataset.py" in cause for cause in named)
