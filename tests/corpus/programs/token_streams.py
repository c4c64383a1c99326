"""A data pipeline for language-model pretraining, whose every trait is a field of `Recipe`.

It mixes sources by weight, shuffles their documents in a buffer, and packs them into rows. The pipeline is written
three times: with its state in attributes, in nested objects, and in the local variables of a generator. All three give
the same rows. ../generated_streams.py draws the recipes.

A job takes it in one of three ways. `loader_of` returns a loader, `own_loop` records and saves by itself, and this file
is also a training script: `token_streams.py OUT name=value ...`.
"""

import ast
import os
import random
import struct
import sys
import time
from bisect import bisect
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from hashlib import shake_128
from itertools import accumulate, islice
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

PADDING = 0
END_OF_DOCUMENT = 1
FIRST_WORD = 2


@dataclass(frozen=True)
class Recipe:
    sizes: tuple[int, ...]  # the number of documents in each source
    weights: tuple[int, ...]
    lengths: tuple[int, int]  # the fewest and the most words in a document
    vocabulary: int
    lap_order: str  # same, shard-then-shuffle or shuffle-then-shard
    shuffle_size: int  # the documents in the shuffle buffer, or 0 for none
    packing: str  # padded, concatenated or overlapping
    row_length: int
    batch_size: int
    batch_form: str  # tensor, dict or inputs-and-labels
    state_in: str  # attributes, objects or locals
    job: str  # loader, loop or script
    ranks: int
    workers: int
    steps: int
    save_every: int  # the steps between a script's checkpoints
    seed: int
    bug: str = "none"
    variable: str = "none"  # the variable that a resume bug loses
    source: int = 0  # the source that a bug in one source is in


@cache
def zipf_weights(vocabulary):
    return list(accumulate(1 / rank for rank in range(1, vocabulary - FIRST_WORD + 1)))


def read_document(recipe, source, number):
    """Returns a document's tokens. They follow Zipf's law, as in text, so short phrases recur.

    They come from a hash and not from an RNG. The plugin fixes RNGs in some runs, which cannot change a corpus on disk.
    """
    fewest, most = recipe.lengths
    digest = shake_128(f"document {source} {number}".encode()).digest(4 * (most + 1))
    first, *others = struct.unpack(f"<{most + 1}I", digest)
    length = fewest + first % (most - fewest + 1)
    weights = zipf_weights(recipe.vocabulary)
    words = [FIRST_WORD + bisect(weights, value / 2**32 * weights[-1]) for value in others[:length]]
    return [*words, END_OF_DOCUMENT]


def batch_of(recipe, rows):
    """Pads the rows, and gives them the form that the model takes."""
    tokens = torch.tensor([row + [PADDING] * (recipe.row_length - len(row)) for row in rows])
    if recipe.batch_form == "dict":
        return {"input_ids": tokens, "attention_mask": (tokens != PADDING).long()}
    if recipe.batch_form == "inputs-and-labels":
        labels = tokens.masked_fill(tokens == PADDING, -100)
        return {"input_ids": tokens[:, :-1], "labels": labels[:, 1:]}
    return tokens


class TokenStream(IterableDataset):
    """What the three pipelines share: who reads which documents, and what a checkpoint leaves out."""

    def __init__(self, recipe, job):
        self.recipe = recipe
        self.seed = job.seed
        self.rank = job.rank
        self.world_size = job.world_size

    def shard(self):
        """Returns the number of this reader, and how many readers split the data."""
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if self.recipe.bug == "workers-not-split":
            return self.rank, self.world_size
        if self.recipe.bug in ("ranks-not-split", "ranks-not-split-own-seeds"):
            return worker, workers
        return self.rank * workers + worker, self.world_size * workers

    def new_rng(self, state=None):
        shard, shards = self.shard()
        if self.recipe.bug == "ranks-not-split-own-seeds":
            shard += self.rank * shards
        rng = random.Random(f"sampling {self.seed} {shard}")
        if state is not None:
            rng.setstate(state)
        return rng

    def documents_in_lap(self, source, lap):
        """Returns the numbers of the documents that this reader takes from a source in one lap."""
        shard, shards = self.shard()
        if self.recipe.bug == "source-not-split" and source == self.recipe.source:
            shard, shards = 0, 1
        rng = random.Random(f"lap {self.seed} {source} {lap}")
        numbers = list(range(self.recipe.sizes[source]))
        if self.recipe.lap_order == "shuffle-then-shard":
            rng.shuffle(numbers)
        numbers = numbers[shard::shards]
        if self.recipe.lap_order == "shard-then-shuffle":
            rng.shuffle(numbers)
        return numbers

    def pick_source(self, rng):
        return rng.choices(range(len(self.recipe.sizes)), self.recipe.weights)[0]

    def stride(self):
        """Returns the number of tokens from the start of one packed row to the start of the next."""
        if self.recipe.packing == "overlapping":
            return self.recipe.row_length - 1
        return self.recipe.row_length

    def resets(self, variable):
        return self.recipe.bug == "reset-by-iter" and self.recipe.variable == variable

    def to_save(self, **state):
        """Returns a copy of the state, without what a buggy version forgets."""
        state = deepcopy(state)
        if self.recipe.bug == "forgets" and self.recipe.variable == "cursor":
            state["cursors"][self.recipe.source] = 0
        elif self.recipe.bug == "forgets":
            del state[self.recipe.variable]
        return state

    def with_defaults(self, state):
        """Returns a copy of a saved state, in which all that is missing has its first value."""
        sources = len(self.recipe.sizes)
        first = {"cursors": [0] * sources, "laps_done": [0] * sources, "shuffle_buffer": [], "leftover": []}
        return deepcopy({**first, "sampling_rng": None, **state})


class StateInAttributes(TokenStream):
    def __init__(self, recipe, job):
        super().__init__(recipe, job)
        self.load_state_dict({})
        self.rows_logged = 0
        self.document_cache = {}
        self.opened_at = time.time()

    def read(self):
        source = self.pick_source(self.sampling_rng)
        numbers = self.documents_in_lap(source, self.laps_done[source])
        key = source, numbers[self.cursors[source]]
        self.cursors[source] += 1
        if self.cursors[source] == len(numbers):
            self.cursors[source] = 0
            self.laps_done[source] += 1
        if key not in self.document_cache:
            self.document_cache[key] = read_document(self.recipe, *key)
        return self.document_cache[key]

    def next_document(self):
        if not self.recipe.shuffle_size:
            return self.read()
        while len(self.shuffle_buffer) < self.recipe.shuffle_size:
            self.shuffle_buffer.append(self.read())
        return self.shuffle_buffer.pop(self.sampling_rng.randrange(len(self.shuffle_buffer)))

    def __iter__(self):
        if self.sampling_rng is None or self.resets("sampling_rng"):
            self.sampling_rng = self.new_rng()
        if self.resets("cursor"):
            self.cursors = [0] * len(self.cursors)
        if self.resets("shuffle_buffer"):
            self.shuffle_buffer = []
        if self.resets("leftover"):
            self.leftover = []
        length = self.recipe.row_length
        while True:
            self.rows_logged += 1
            if self.recipe.packing == "padded":
                yield self.next_document()[:length]
                continue
            while len(self.leftover) < length:
                self.leftover.extend(self.next_document())
            row = self.leftover[:length]
            del self.leftover[: self.stride()]
            yield row

    def state_dict(self):
        return self.to_save(
            cursors=self.cursors,
            laps_done=self.laps_done,
            shuffle_buffer=self.shuffle_buffer,
            leftover=self.leftover,
            sampling_rng=self.sampling_rng and self.sampling_rng.getstate(),
        )

    def load_state_dict(self, state):
        state = self.with_defaults(state)
        self.cursors = state["cursors"]
        self.laps_done = state["laps_done"]
        self.shuffle_buffer = state["shuffle_buffer"]
        self.leftover = state["leftover"]
        self.sampling_rng = state["sampling_rng"] and self.new_rng(state["sampling_rng"])


class Source:
    def __init__(self, index):
        self.index = index
        self.cursor = 0
        self.laps_done = 0
        self.document_cache = {}

    def read(self, stream):
        numbers = stream.documents_in_lap(self.index, self.laps_done)
        number = numbers[self.cursor]
        self.cursor += 1
        if self.cursor == len(numbers):
            self.cursor = 0
            self.laps_done += 1
        if number not in self.document_cache:
            self.document_cache[number] = read_document(stream.recipe, self.index, number)
        return self.document_cache[number]


class Mixer:
    def __init__(self, sources):
        self.sources = sources
        self.sampling_rng = None
        self.opened_at = time.time()

    def documents(self, stream):
        while True:
            yield self.sources[stream.pick_source(self.sampling_rng)].read(stream)


class Shuffler:
    def __init__(self, size):
        self.size = size
        self.shuffle_buffer = []

    def shuffled(self, documents, rng):
        for document in documents:
            self.shuffle_buffer.append(document)
            if len(self.shuffle_buffer) == self.size:
                yield self.shuffle_buffer.pop(rng.randrange(self.size))


class Packer:
    def __init__(self, length, stride):
        self.length = length
        self.stride = stride
        self.leftover = []

    def rows(self, documents):
        while True:
            while len(self.leftover) < self.length:
                self.leftover = self.leftover + next(documents)
            row = self.leftover[: self.length]
            self.leftover = self.leftover[self.stride :]
            yield row


class StateInObjects(TokenStream):
    def __init__(self, recipe, job):
        super().__init__(recipe, job)
        self.mixer = Mixer([Source(index) for index in range(len(recipe.sizes))])
        self.shuffler = Shuffler(recipe.shuffle_size)
        self.packer = Packer(recipe.row_length, self.stride())
        self.metrics = SimpleNamespace(rows_logged=0)

    def __iter__(self):
        if self.mixer.sampling_rng is None or self.resets("sampling_rng"):
            self.mixer.sampling_rng = self.new_rng()
        if self.resets("cursor"):
            for source in self.mixer.sources:
                source.cursor = 0
        if self.resets("shuffle_buffer"):
            self.shuffler.shuffle_buffer = []
        if self.resets("leftover"):
            self.packer.leftover = []
        documents = self.mixer.documents(self)
        if self.recipe.shuffle_size:
            documents = self.shuffler.shuffled(documents, self.mixer.sampling_rng)
        if self.recipe.packing == "padded":
            rows = (document[: self.recipe.row_length] for document in documents)
        else:
            rows = self.packer.rows(documents)
        for row in rows:
            self.metrics.rows_logged += 1
            yield row

    def state_dict(self):
        return self.to_save(
            cursors=[source.cursor for source in self.mixer.sources],
            laps_done=[source.laps_done for source in self.mixer.sources],
            shuffle_buffer=self.shuffler.shuffle_buffer,
            leftover=self.packer.leftover,
            sampling_rng=self.mixer.sampling_rng and self.mixer.sampling_rng.getstate(),
        )

    def load_state_dict(self, state):
        state = self.with_defaults(state)
        for source in self.mixer.sources:
            source.cursor = state["cursors"][source.index]
            source.laps_done = state["laps_done"][source.index]
        self.shuffler.shuffle_buffer = state["shuffle_buffer"]
        self.packer.leftover = state["leftover"]
        self.mixer.sampling_rng = state["sampling_rng"] and self.new_rng(state["sampling_rng"])


class StateInLocals(TokenStream):
    """The generator owns the state, and leaves a snapshot of it on the dataset before each row."""

    def __init__(self, recipe, job):
        super().__init__(recipe, job)
        self.snapshot = {}

    def __iter__(self):
        recipe = self.recipe
        start = self.with_defaults(self.snapshot)
        cursors = start.pop("cursors")
        laps_done = start.pop("laps_done")
        shuffle_buffer = start.pop("shuffle_buffer")
        leftover = start.pop("leftover")
        sampling_rng = self.new_rng(start.pop("sampling_rng"))
        if self.resets("sampling_rng"):
            sampling_rng = self.new_rng()
        if self.resets("cursor"):
            cursors = [0] * len(cursors)
        if self.resets("shuffle_buffer"):
            shuffle_buffer = []
        if self.resets("leftover"):
            leftover = []
        rows_logged = 0
        document_cache = {}
        opened_at = time.time()  # noqa: F841 (a decoy for the search for causes)

        def read():
            source = self.pick_source(sampling_rng)
            numbers = self.documents_in_lap(source, laps_done[source])
            key = source, numbers[cursors[source]]
            cursors[source] += 1
            if cursors[source] == len(numbers):
                cursors[source] = 0
                laps_done[source] += 1
            if key not in document_cache:
                document_cache[key] = read_document(recipe, *key)
            return document_cache[key]

        def next_document():
            if not recipe.shuffle_size:
                return read()
            while len(shuffle_buffer) < recipe.shuffle_size:
                shuffle_buffer.append(read())
            return shuffle_buffer.pop(sampling_rng.randrange(len(shuffle_buffer)))

        while True:
            if recipe.packing == "padded":
                row = next_document()[: recipe.row_length]
            else:
                while len(leftover) < recipe.row_length:
                    leftover += next_document()
                row = leftover[: recipe.row_length]
                leftover = leftover[self.stride() :]
            rows_logged += 1
            self.snapshot = self.to_save(
                cursors=cursors,
                laps_done=laps_done,
                shuffle_buffer=shuffle_buffer,
                leftover=leftover,
                sampling_rng=sampling_rng.getstate(),
            )
            yield row

    def state_dict(self):
        return self.snapshot

    def load_state_dict(self, state):
        self.snapshot = state


PIPELINES = {"attributes": StateInAttributes, "objects": StateInObjects, "locals": StateInLocals}


def loader_of(job, recipe):
    """Returns the loader. A loop or a script without workers has a plain one, and saves the dataset's state itself."""
    dataset = PIPELINES[recipe.state_in](recipe, job)
    kind = StatefulDataLoader if recipe.job == "loader" or job.workers else DataLoader
    return kind(dataset, recipe.batch_size, num_workers=job.workers, collate_fn=partial(batch_of, recipe))


def holder_of_state(loader):
    return loader if isinstance(loader, StatefulDataLoader) else loader.dataset


def own_loop(job, recipe):
    loader = loader_of(job, recipe)
    holder = holder_of_state(loader)
    file = f"rank{job.rank}.pt"
    step = 0
    if job.resume_from:
        step, state = torch.load(job.resume_from / file, weights_only=False)
        holder.load_state_dict(state)

    def save(folder):
        torch.save((step, holder.state_dict()), folder / file)

    for batch in islice(loader, job.steps - step):
        step += 1
        job.record(batch, epoch=0)
        job.checkpoint(save)


def loss_of(model, batch):
    if isinstance(batch, torch.Tensor):
        inputs, labels = batch[:, :-1], batch[:, 1:]
    elif "labels" in batch:
        inputs, labels = batch["input_ids"], batch["labels"]
    else:
        inputs = batch["input_ids"][:, :-1]
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)[:, 1:]
    return nn.functional.cross_entropy(model(inputs).flatten(0, 1), labels.flatten())


def train(out, recipe):
    """Trains a tiny model, and resumes from the checkpoint in `out` if there is one."""
    world_size = int(os.environ.get("WORLD_SIZE", "1"))
    rank = int(os.environ.get("RANK", "0"))
    torch.manual_seed(recipe.seed)
    model = nn.Sequential(nn.Embedding(recipe.vocabulary, 2), nn.Linear(2, recipe.vocabulary))
    if world_size > 1:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    job = SimpleNamespace(rank=rank, world_size=world_size, seed=recipe.seed, workers=recipe.workers)
    loader = loader_of(job, recipe)
    holder = holder_of_state(loader)

    step = 0
    if (out / "last.pt").exists():
        saved = torch.load(out / "last.pt", weights_only=False)
        step = saved["step"]
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        holder.load_state_dict(saved["data"][rank])

    for batch in islice(loader, recipe.steps - step):
        loss_of(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if step % recipe.save_every:
            continue
        data = [holder.state_dict()] * world_size
        if world_size > 1:
            distributed.all_gather_object(data, data[rank])
        if rank == 0:
            saved = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict(), "data": data}
            torch.save(saved, out / "last.tmp")
            (out / "last.tmp").replace(out / "last.pt")
    if world_size > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    fields = dict(word.split("=") for word in sys.argv[2:])
    train(Path(sys.argv[1]), Recipe(**{name: ast.literal_eval(value) for name, value in fields.items()}))
