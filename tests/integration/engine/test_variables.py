"""The search for the variable that a checkpoint forgot, in each place where a data pipeline keeps state."""

import itertools
import json
import random

import pytest
import torch
from packing import documents
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

from pytest_dataorder.engine import variables as search
from pytest_dataorder.rank.recording.pipeline import variables
from pytest_dataorder.records.variables import Address


class Source:
    def __init__(self, seed):
        self.documents = documents(seed, 60)
        self.position = 0

    def take(self):
        self.position += 1
        return self.documents[(self.position - 1) % 60]


class Stream(IterableDataset):
    """Two sources, mixed and packed. Its log of tokens is never restored, and does no harm."""

    def __init__(self, forgets=(), resets=False):
        self.forgets, self.resets = forgets, resets
        self.tokens_logged = 0
        self.sources = {"code": Source(1), "web": Source(2)}
        self.rng, self.buffer, self.saved = None, [], None

    def __iter__(self):
        worker = get_worker_info()
        self.rng = random.Random(worker.id if worker else 0)
        if self.saved:  # it restores late, as Hugging Face's data sets do
            self.rng.setstate(self.saved["rng"])
            self.buffer = self.saved.get("buffer", [])
            for name, source in self.sources.items():
                source.position = self.saved.get(name, 0)
        if self.resets:
            self.buffer = []
        while True:
            while len(self.buffer) < 11:
                self.buffer = self.buffer + self.sources[self.rng.choice(["code", "web"])].take()
            row, self.buffer = self.buffer[:11], self.buffer[11:]
            self.tokens_logged += 11
            yield torch.tensor(row)

    def state_dict(self):
        state = {"rng": self.rng and self.rng.getstate(), "buffer": self.buffer}
        state |= {name: source.position for name, source in self.sources.items()}
        return {name: value for name, value in state.items() if name not in self.forgets}

    def load_state_dict(self, state):
        self.saved = state
        self.buffer = state.get("buffer", [])


@pytest.fixture
def causes(results):
    def of(factory, check="mid-epoch-0", **options):
        result = results(factory, checks=check, **{"ranks": 1, "steps": 40, **options})[check]
        assert result.status == "failed"
        return result.causes

    return of


def names(causes):
    return [cause.partition(" (")[0] for cause in causes]


@pytest.mark.parametrize(
    ("forgets", "workers", "expected"),
    [
        (["web"], 0, ["dataset.sources['web'].position"]),
        (["buffer"], 2, ["dataset.buffer"]),
        (["code", "buffer"], 0, ["dataset.buffer", "dataset.sources['code'].position"]),
    ],
)
def test_only_what_was_forgotten_is_named(causes, forgets, workers, expected):
    found = causes(lambda job: StatefulDataLoader(Stream(forgets), 2, num_workers=job.workers), workers=workers)
    assert sorted(names(found)) == expected
    assert all("test_variables.py:" in cause for cause in found)
    assert found[-1].endswith("the data is right")


def test_the_fixed_stream_passes_and_its_variables_are_never_read(results, monkeypatch):
    monkeypatch.setattr(search._Restart, "__init__", lambda *arguments: pytest.fail("a pass looked for causes"))
    found = results(lambda job: StatefulDataLoader(Stream(), 2), ranks=1, steps=40)
    assert found["mid-epoch-0"].status == "passed"


def test_state_that_the_iterator_resets(causes):
    (cause,) = causes(lambda job: StatefulDataLoader(Stream(resets=True), 2))
    assert cause.startswith("dataset.buffer")
    assert "once the restart's iterator has started" in cause


@pytest.mark.slow
def test_workers_that_are_not_forked(causes, monkeypatch):
    monkeypatch.setattr("pytest_dataorder.engine.diagnose.DIAGNOSIS_SECONDS", 300)  # each run imports torch anew

    def build(job):
        context = "forkserver" if job.workers else None
        return StatefulDataLoader(Stream(["buffer"]), 2, num_workers=job.workers, multiprocessing_context=context)

    assert names(causes(build, workers=1)) == ["dataset.buffer"]


class Laps(IterableDataset):
    """It saves its place within a lap, and not the lap."""

    position = 0

    def __iter__(self):
        for lap in itertools.count():
            order = random.Random(lap).sample(range(16), 16)
            while self.position < 16:
                self.position += 1
                yield order[self.position - 1]
            self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def test_a_loop_counter_is_named_for_as_far_as_it_helps(causes):
    assert names(causes(lambda job: StatefulDataLoader(Laps(), 2))) == ["the local variable `lap` of __iter__"]


class Sampler:
    def __init__(self):
        self.done = 0

    def __iter__(self):
        while True:
            self.done += 1
            yield (self.done - 1) % 500

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


def test_a_sampler_that_is_saved_ahead_of_its_workers(causes):
    def train(job):
        sampler, step = Sampler(), 0
        if job.resume_from:
            step, state = json.loads((job.resume_from / "state").read_text())
            sampler.load_state_dict(state)
        for batch in itertools.islice(DataLoader(range(500), 2, sampler=sampler, num_workers=job.workers), 40 - step):
            job.record(batch, epoch=0)
            step += 1
            job.checkpoint(lambda to, step=step: (to / "state").write_text(json.dumps([step, sampler.state_dict()])))

    (cause,) = causes(train, workers=1)
    assert cause.startswith("sampler.done")
    assert "was 20 at the checkpoint, and is 24 after the restart" in cause


class Reader:
    def __init__(self):
        self.tokens = torch.tensor([token for text in documents(0, 100) for token in text])
        self.offset = 0

    def next_batch(self):
        self.offset += 32
        return self.tokens[self.offset - 32 : self.offset].view(2, 16)


def test_a_reader_without_a_data_loader(causes):
    def train(job):
        reader = Reader()
        first = int((job.resume_from / "step").read_text()) if job.resume_from else 0
        for step in range(first + 1, job.steps + 1):
            job.record(reader.next_batch(), epoch=0)
            job.checkpoint(lambda folder, step=step: (folder / "step").write_text(str(step)))

    assert names(causes(train)) == ["Reader.offset"]


# Limits


def found_in(value):
    return {slot.name: slot for slot in variables.slots_in([variables.Slot("root", value)], {})}


@pytest.mark.parametrize(("sources", "are_followed"), [(32, True), (33, False)])
def test_up_to_32_items_of_a_list_are_followed(sources, are_followed):
    assert ("root[0].position" in found_in([Source(0) for _ in range(sources)])) == are_followed


def test_a_search_stops_at_2000_variables():
    holder = Source(0)
    vars(holder).update({f"number_{number}": number for number in range(3000)})
    assert len(found_in(holder)) == 1999  # the holder is the first


@pytest.mark.parametrize(("length", "can_be_set"), [(3_900_000, True), (4_100_000, False)])
def test_a_value_of_up_to_4_mb_can_be_set(length, can_be_set):
    slot = variables.Slot("buffer", [bytes(1000)] * (length // 1000), assign=print)
    assert bool(variables.describe(slot, Address("", "", 0, "")).pickled) == can_be_set
