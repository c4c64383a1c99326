"""Draws ordinary training loops from a seed. Each is sound, and can be given one fault.

Nothing here imports the plugin, so `shows_without_the_plugin` can get each verdict on its own.
"""

import json
import random
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy
import torch
from torch.utils.data import DataLoader

RESUME_FAULTS = (
    *("position lost", "position one behind", "position one ahead", "epoch lost", "offset in every epoch"),
    *("position counts from the resume", "epochs count from the resume", "unsaved generator"),
)
SHARING_FAULTS = ("seed per rank", "not sharded", "sharded twice", "every rank takes shard 0")
VARIETY_FAULTS = ("no set_epoch", "augmentation seeded alike in each epoch")


@dataclass(frozen=True)
class Loop:
    ranks: int
    size: int
    batch: int
    tail: str  # pad or drop, to even out the ranks
    drop_last: bool
    order: str  # shuffled, sequential, capped, buckets or replacement
    sample: str  # number, dict, tokens, text or augmented
    through_a_dataloader: bool
    with_ids: bool
    seed: int
    fault: str | None = None

    @property
    def options(self):
        return {"ranks": self.ranks, "seed": self.seed, "ids": ids_of if self.with_ids else None}

    @property
    def possible_faults(self):
        faults = [fault for fault in RESUME_FAULTS if fault != "unsaved generator" or self.order != "sequential"]
        if self.ranks > 1:
            faults.append("every rank takes shard 0")
            if self.order in ("shuffled", "buckets"):
                faults.append("seed per rank")
            if self.order in ("shuffled", "sequential"):
                faults += ["not sharded", "sharded twice"]
        if self.order in ("shuffled", "buckets"):
            faults.append("no set_epoch")
        if self.sample == "augmented" and self.through_a_dataloader and self.order != "sequential":
            faults.append("augmentation seeded alike in each epoch")
        return faults


def draw(seed):
    """A sound loop, and its twin with a fault."""
    rng = random.Random(seed)
    ranks, batch = rng.choice([1, 2, 2, 3]), rng.choice([2, 3, 4, 8])
    order = rng.choice(["shuffled", "shuffled", "shuffled", "sequential", "capped", "buckets", "replacement"])
    steps = rng.randint(6, 10) + 3 * (order == "buckets")
    size = ranks * ranks * batch * -(-steps // ranks) + rng.choice([0, rng.randrange(ranks * batch)])
    size *= rng.choice([2, 10]) if order == "capped" else rng.choice([1, 20, 500]) if order == "replacement" else 1
    sound = Loop(
        *(ranks, size, batch, rng.choice(["pad", "drop"]), rng.random() < 0.4, order),
        *(rng.choice(["number", "dict", "tokens", "text", "augmented"]), rng.random() < 0.6, rng.random() < 0.5),
        seed=rng.randrange(1000),
    )
    return sound, replace(sound, fault=rng.choice(sound.possible_faults))


def ids_of(batch):
    return batch["id"] if isinstance(batch, dict) else batch


class Data:
    def __init__(self, loop, job):
        self.loop, self.job = loop, job

    def __len__(self):
        return self.loop.size

    def start(self, epoch):
        self.epoch, self.rng = epoch, numpy.random.default_rng([self.job.seed, self.job.rank])

    def __getitem__(self, index):
        kind, named = self.loop.sample, {"id": index} if self.loop.with_ids else {}
        if kind == "number":
            return index
        if kind == "augmented":
            stuck = self.loop.fault == "augmentation seeded alike in each epoch"
            rng = self.rng if stuck else numpy.random.default_rng([self.job.seed, self.job.rank, self.epoch, index])
            return {**named, "x": torch.tensor(index + rng.random(3)), "label": index % 5}
        if kind == "tokens":
            rng = random.Random(index)
            return {**named, "tokens": [rng.randrange(2, 5000) for _ in range(rng.randint(3, 12))]}
        return {**named, "x": f"sample {index}" if kind == "text" else torch.full((2,), index / 7), "label": index % 3}

    def collate(self, samples):
        if self.loop.sample == "tokens":
            width = max(len(sample["tokens"]) for sample in samples)
            padded = [sample["tokens"] + [1] * (width - len(sample["tokens"])) for sample in samples]
            samples = [{**sample, "tokens": torch.tensor(row)} for sample, row in zip(samples, padded, strict=True)]
        return torch.utils.data.default_collate(samples)


def batches_of(loop, job, epoch, lasting_rng):
    """This rank's batches of indices."""
    key = [job.seed, 0 if loop.fault == "no set_epoch" else epoch, job.rank * (loop.fault == "seed per rank")]
    rng = lasting_rng if loop.fault == "unsaved generator" else random.Random(str(key))
    if loop.order == "replacement":
        mine = random.Random(f"{rng.random()} {0 if loop.fault == 'every rank takes shard 0' else job.rank}")
        return chunks(loop, mine.choices(range(loop.size), k=24 * loop.batch // job.world_size))
    order = list(range(loop.size)) if loop.order == "sequential" else rng.sample(range(loop.size), loop.size)
    if loop.order == "buckets":
        whole = job.world_size * loop.batch
        buckets = [[index for index in order if index * index % 5 == key] for key in (0, 1, 4)]
        steps = [bucket[at : at + whole] for bucket in buckets for at in range(0, len(bucket) - whole + 1, whole)]
        return [share(loop, job, step) for step in rng.sample(steps, len(steps))]
    mine = share(loop, job, order)
    batches = chunks(loop, share(loop, job, mine) if loop.fault == "sharded twice" else mine)
    return batches[:6] if loop.order == "capped" else batches


def share(loop, job, order):
    if loop.fault == "not sharded":
        return order
    spare = len(order) % job.world_size
    even = order + order[: -spare % job.world_size] if loop.tail == "pad" else order[: len(order) - spare]
    return even[0 if loop.fault == "every rank takes shard 0" else job.rank :: job.world_size]


def chunks(loop, indices):
    batches = [indices[at : at + loop.batch] for at in range(0, len(indices), loop.batch)]
    return [batch for batch in batches if len(batch) == loop.batch or not loop.drop_last]


def train(job, loop):
    data, lasting_rng, fault = Data(loop, job), random.Random(job.seed), loop.fault
    first, offset = json.loads((job.resume_from / f"{job.rank}.json").read_text()) if job.resume_from else (0, 0)

    def offer(epoch, step):
        if step:
            step += {"position one behind": -1, "position one ahead": 1, "position lost": -step}.get(fault, 0)
            step -= offset * (fault == "position counts from the resume" and epoch == first)
        epoch -= {"epoch lost": epoch, "epochs count from the resume": first}.get(fault, 0)
        job.checkpoint(lambda folder: (folder / f"{job.rank}.json").write_text(json.dumps([epoch, step])))

    for epoch in range(first, job.epochs):
        done = offset if epoch == first or fault == "offset in every epoch" else 0
        batches = batches_of(loop, job, epoch, lasting_rng)
        data.start(epoch)
        if loop.through_a_dataloader:
            loader = DataLoader(data, batch_sampler=batches, collate_fn=data.collate)
        else:
            loader = (data.collate([data[index] for index in batch]) for batch in batches)
        for step, batch in enumerate(loader, 1):
            if step > done:
                job.indices = batches[step - 1]  # for `plainly` alone
                job.record(batch, epoch=epoch)
                offer(epoch, step)
        offer(epoch + 1, 0)


def plainly(loop, rank, ranks, resume_from=None, save=None):
    """One rank as a plain function call: its (epoch, indices, batch) triples. `save` is (step, folder)."""
    seen = []
    job = SimpleNamespace(rank=rank, world_size=ranks, seed=loop.seed, epochs=3, resume_from=resume_from)
    job.record = lambda batch, epoch: seen.append((epoch, job.indices, batch))
    job.checkpoint = lambda write: save and len(seen) == save[0] and write(save[1])
    train(job, loop)
    return seen


def shows_without_the_plugin(loop):
    """Whether anything is wrong, going by the true indices."""
    ranks = [plainly(loop, rank, loop.ranks) for rank in range(loop.ranks)]
    return resumes_wrongly(loop, ranks[0]) or shares_wrongly(loop, ranks) or never_varies(loop, ranks[0])


def resumes_wrongly(loop, whole):
    def said(run):
        return [repr(batch) for _, _, batch in run]

    steps = sum(epoch == 0 for epoch, _, _ in whole)
    for first, second in ((1, 1), (steps + 1, steps)):
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as two:
            plainly(loop, 0, loop.ranks, save=(first, Path(one)))
            if said(plainly(loop, 0, loop.ranks, Path(one), (second, Path(two)))) != said(whole[first:]):
                return True
            if said(plainly(loop, 0, loop.ranks, Path(two))) != said(whole[first + second :]):
                return True
    return False


def shares_wrongly(loop, ranks):
    shares = [[index for epoch, indices, _ in run if epoch == 0 for index in indices] for run in ranks]
    times = Counter(index for share in shares for index in share)
    if loop.order == "replacement":
        return len(shares) > 1 and shares[0] == shares[1]
    uncovered = loop.order in ("shuffled", "sequential") and loop.size - len(times) >= loop.ranks * loop.batch
    return uncovered or times.total() - len(times) >= loop.ranks


def never_varies(loop, run):
    first, second = ([(indices, batch) for at, indices, batch in run if at == epoch] for epoch in (0, 1))
    if loop.order != "sequential" and [indices for indices, _ in first] == [indices for indices, _ in second]:
        return True
    noise = [batch["x"][0] % 1 for _, batch in (first[0], second[0])] if loop.sample == "augmented" else None
    return bool(noise and torch.allclose(*noise, atol=1e-6))
