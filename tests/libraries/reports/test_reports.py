"""Public bug reports, on the releases that had them. `tox -e reports` runs this."""

import lightning
import torch
from lightning.fabric.utilities.seed import pl_worker_init_function
from sentence_transformers.sampler import NoDuplicatesBatchSampler
from torch.utils.data import DataLoader


class Augmented:
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return index + torch.rand(3)


def with_workers(worker_init_fn):
    def build(job):
        lightning.seed_everything(job.seed, workers=True)
        return DataLoader(Augmented(), 4, shuffle=True, num_workers=job.workers, worker_init_fn=worker_init_fn)

    return build


def test_lightning_seeds_its_workers_alike_in_each_epoch(results):
    draws = DataLoader(Augmented(), 4, num_workers=2, worker_init_fn=pl_worker_init_function)
    assert torch.equal(next(iter(draws)), next(iter(draws)))  # without the plugin
    result = results(with_workers(pl_worker_init_function), workers=2, checks="variety")["variety"]
    assert (result.symptom, "two epochs use the same random numbers" in result.headline) == ("cloned-rng", True)
    assert results(with_workers(None), workers=2, checks="variety")["variety"].status == "passed"


def pairs(job):
    rows = [{"anchor": f"question {number}", "positive": f"answer {number}"} for number in range(32)]
    dataset = type("Pairs", (list,), {"column_names": list(rows[0])})(rows)
    generator = torch.Generator().manual_seed(0)
    return DataLoader(dataset, batch_sampler=NoDuplicatesBatchSampler(dataset, 4, False, generator=generator))


def test_a_batch_samplers_shuffle_has_no_effect(results):
    assert next(iter(pairs(None).batch_sampler)) == [0, 1, 2, 3]  # without the plugin
    (note,) = results(pairs, checks="variety")["variety"].notes
    assert "although the NoDuplicatesBatchSampler shuffles 32 items" in note
