"""Samples without `ids`, on real ranks. Each broken job stands beside its sound twin."""

import itertools
import random

import numpy
import pytest
import torch
from loaders import Loader, Restarting, shuffled
from marks import slow
from test_layouts import Elastic, OffByOne
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, get_worker_info


def tokens(index):
    return torch.tensor(random.Random(index).choices(range(3, 900), k=2 + index % 7))


COLLATES = {
    "texts": lambda ids: [f"text {index}" for index in ids],
    "records": lambda ids: [{"text": f"text {index}", "label": index % 2} for index in ids],
    "ragged": lambda ids: [tokens(index) for index in ids],
    "padded": lambda ids: pad_sequence([tokens(index) for index in ids], batch_first=True, padding_value=2),
    "left-padded": lambda ids: pad_sequence([tokens(i).flip(0) for i in ids], batch_first=True).flip(1),
    "noisy, with a name": lambda ids: {"x": torch.rand(len(ids)), "file": [f"{index}.png" for index in ids]},
}


@pytest.fixture
def partition(results):
    return lambda factory, **options: results(factory, **{"ranks": 2, "checks": "partition", **options})["partition"]


@pytest.mark.parametrize(
    "form", [form if form in ("records", "ragged", "left-padded") else slow(form) for form in COLLATES]
)
def test_rows_of_any_form_show_a_seed_per_rank(partition, form):
    def build(job, apart):
        return Loader(job, collate=COLLATES[form], order=lambda: shuffled(range(48), job.rank * apart))

    sound, broken = (partition(build, arguments={"apart": apart}) for apart in (0, 1))
    assert (sound.status, sound.notes, broken.symptom) == ("passed", (), "overlap")


class Noisy:
    def __init__(self, size=64, offset=0):
        self.size, self.offset = size, offset

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.offset + index + torch.rand(2), (self.offset + index) % 7


def sampled(job, seed):
    return DataLoader(Noisy(), 4, sampler=DistributedSampler(range(64), seed=seed), num_workers=job.workers)


@pytest.mark.parametrize(
    ("factory", "symptom"),
    [
        (lambda job: sampled(job, 0), None),
        (lambda job: sampled(job, job.rank), "overlap"),
        slow(lambda job: DataLoader(Noisy(), 4), "overlap"),
        (lambda job: DataLoader(Subset(Noisy(), range(job.rank, 64, job.world_size)), 4), None),
        (lambda job: DataLoader(Noisy(64 // job.world_size, 32 * job.rank), 4), None),
        slow(lambda job: DataLoader(Noisy(64, 64 * job.rank), 4), None),
    ],
)
def test_indices_show_augmented_samples_unless_each_rank_has_its_own_dataset(partition, factory, symptom):
    result = partition(factory)
    assert (result.ok, result.symptom) == (not symptom, symptom)


def test_indices_come_through_workers(partition):
    assert partition(lambda job: sampled(job, job.rank), workers=2).symptom == "overlap"
    assert partition(lambda job: sampled(job, 0), workers=2).notes == ()


def test_rows_that_cannot_be_recognised_are_noted(partition):
    result = partition(lambda job: Loader(job, collate=lambda ids: torch.rand(len(ids), 2)))
    assert (result.status, result.notes[0].partition(",")[0]) == ("passed", "Samples were not compared")


def test_a_counter_of_each_rank_is_no_overlap(partition):
    def build(job):
        return [{"row": torch.arange(at, at + 4), "x": torch.rand(4)} for at in range(0, 64 // job.world_size, 4)]

    assert partition(build).status == "passed"


class Packed(IterableDataset):
    def __init__(self, job, fault):
        self.job, self.fault = job, fault

    def __iter__(self):
        job, info = self.job, get_worker_info()
        worker, workers = (info.id, info.num_workers) if info and self.fault != "workers" else (0, 1)
        laps = (shuffled(range(200), job.seed, lap, job.rank * (self.fault == "seeds")) for lap in itertools.count())
        mine = itertools.islice(
            itertools.chain.from_iterable(laps), job.rank * workers + worker, None, job.world_size * workers
        )
        stream = (token for index in mine for token in random.Random(index).choices(range(50_000), k=9 + index % 11))
        while True:
            yield torch.tensor(list(itertools.islice(stream, 16)))


@pytest.mark.parametrize(("fault", "workers"), [(None, 2), slow("workers", 2), ("seeds", 0)])
def test_an_endless_packed_stream(partition, fault, workers):
    result = partition(
        lambda job: DataLoader(Packed(job, fault), 2, num_workers=job.workers), steps=30, workers=workers
    )
    assert (result.symptom, result.notes) == (fault and "overlap", ())


@pytest.mark.parametrize(
    ("can_run", "verdict"),
    [slow(lambda job: job.steps <= 120, ("failed", "overlap")), (lambda job: job.seed == 0, ("inconclusive", None))],
    ids=["no longer", "no other seed"],
)
def test_a_second_opinion_that_crashes_excuses_no_overlap(partition, can_run, verdict):
    def build(job, fault):
        assert can_run(job)
        return DataLoader(Packed(job, fault), 2)

    sound, broken = (partition(build, steps=30, arguments={"fault": fault}) for fault in (None, "seeds"))
    assert (sound.status, sound.notes) == ("passed", ())
    assert (broken.status, broken.symptom) == verdict


def test_random_windows_of_one_text_are_sound(partition):
    def build(job):
        text, rng = numpy.random.default_rng(0).integers(50_000, size=9000), random.Random(f"{job.seed} {job.rank}")
        return (numpy.stack([text[at : at + 16] for at in rng.sample(range(8900), 2)]) for _ in itertools.count())

    assert [partition(build, steps=30, seed=seed).status for seed in range(6)] == ["passed"] * 6


def test_a_job_that_needs_workers_is_compared_with_one_worker(partition):
    def build(job):
        return DataLoader(
            range(32), 4, sampler=DistributedSampler(range(32)), num_workers=job.workers, persistent_workers=True
        )

    result = partition(build, workers=2)
    assert (result.status, result.notes) == ("passed", ())


def test_messages_speak_of_samples(results):
    result = results(lambda job: Restarting(job, collate=COLLATES["texts"]), checks="mid-epoch-0")["mid-epoch-0"]
    assert "20 samples were trained on twice\n" in result.message


def test_allow_and_elastic_work_from_them(faults):
    def skipping(job):
        return Loader(job, collate=COLLATES["texts"], state_dict=lambda: {"epoch": 0, "step": 6})

    assert faults(skipping, checks="mid-epoch-0", allow={"lost": 4}) == {}
    assert faults(skipping, checks="mid-epoch-0", allow={"lost": 3}) == {"mid-epoch-0": "skipped"}
    options = {"ranks": 2, "resume_ranks": 1, "checks": "elastic", "arguments": {"collate": COLLATES["padded"]}}
    assert (faults(Elastic, **options), faults(OffByOne, **options)) == ({}, {"elastic": "skipped"})


def test_indices_are_not_called_samples_if_the_dataset_picks_its_own(results):
    class Picking:
        def __len__(self):
            return 32

        def __getitem__(self, index):
            return {"id": int(torch.randint(10**9, ()))}

    def build(job):
        torch.manual_seed(job.seed)
        return DataLoader(Picking(), 4)

    message = results(build, checks="mid-epoch-n")["mid-epoch-n"].message
    assert "gets other values for the right dataset indices" in message
    assert "differs in the field `id`" in message
