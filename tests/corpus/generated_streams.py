"""Draws token streams for language-model pretraining from a seed. Each is correct, and has a version with one bug.

The jobs are in programs/token_streams.py. Their truth comes from the simulation here, in which a token is not a word
but a place in a known document. Nothing here imports the plugin.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from programs.token_streams import Recipe, read_document

FORGOTTEN = ("cursor", "leftover", "shuffle_buffer", "laps_done", "sampling_rng")
RESET_BY_ITER = ("cursor", "leftover", "shuffle_buffer", "sampling_rng")
RESUME_BUGS = (*(f"forgets {variable}" for variable in FORGOTTEN), "reset-by-iter")
SHARING_BUGS = ("workers-not-split", "ranks-not-split", "ranks-not-split-own-seeds", "source-not-split")
DECOYS = ("rows_logged", "document_cache", "opened_at")  # every pipeline has these, and none restores them
FEWEST_SHARED_DOCUMENTS = 5


@dataclass(frozen=True)
class Case:
    kind: str  # one of RESUME_BUGS or SHARING_BUGS
    fixed: Recipe
    broken: Recipe
    allowed: bool  # both versions are checked with allow={"order": True, "values": True}


@cache
def draw(seed):
    """Returns a case whose bug has an effect that the default checks can meet."""
    rng = random.Random(seed)
    # These are drawn only once, so that the bugs that seldom have an effect are as common as the others.
    kind = rng.choice(RESUME_BUGS + SHARING_BUGS)
    job = rng.choices(["loader", "loop", "script"], [5, 2, 1])[0]
    allowed = kind in RESUME_BUGS and rng.random() < 1 / 3
    bug, _, variable = kind.partition(" ")
    if bug == "reset-by-iter":
        variable = rng.choice(RESET_BY_ITER)
    while True:
        fixed = draw_recipe(rng, job)
        broken = replace(fixed, bug=bug, variable=variable or "none", source=rng.randrange(len(fixed.sizes)))
        if has_an_effect(broken):
            return Case(kind, fixed, broken, allowed)


def draw_recipe(rng, job):
    ranks = rng.choice([1, 1, 2, 2, 3])
    workers = rng.choice([0, 0, 1, 2])
    steps = rng.choice([24, 30, 40, 48])
    batch_size = rng.choice([2, 3, 4])
    row_length = rng.choice([16, 32, 33, 64])
    lengths = rng.choice([(8, 24), (12, 40), (12, 40), (20, 120)])
    packing = rng.choice(["padded", "concatenated", "concatenated", "overlapping"])
    shuffle_size = rng.choice([0, 0, 4, 16])
    weights = [rng.choice([1, 2, 3, 7]) for _ in range(rng.choice([1, 2, 2, 3]))]

    # A source holds between a quarter and ten times the documents that the run takes from it.
    readers = ranks * max(1, workers)
    documents_read = ranks * steps * batch_size
    if packing != "padded":
        documents_read *= row_length / (sum(lengths) / 2 + 1)
    documents_read += readers * shuffle_size
    scales = rng.choice([(0.25, 0.6), (0.25, 0.6, 2, 10), (3, 10)])
    sizes = []
    for weight in weights:
        size = round(documents_read * weight / sum(weights) * rng.choice(scales))
        sizes.append(max(size, 3 * readers))

    return Recipe(
        sizes=tuple(sizes),
        weights=tuple(weights),
        lengths=lengths,
        vocabulary=rng.choice([256, 2000, 8000, 30000]),
        lap_order=rng.choice(["same", "same", "shard-then-shuffle", "shuffle-then-shard"]),
        shuffle_size=shuffle_size,
        packing=packing,
        row_length=row_length,
        batch_size=batch_size,
        batch_form=rng.choice(["tensor", "dict", "inputs-and-labels"]),
        state_in=rng.choice(["attributes", "objects", "locals"]),
        job=job,
        ranks=ranks,
        workers=workers,
        steps=steps,
        save_every=steps // rng.choice([4, 5]) + 1,
        seed=rng.randrange(1000),
    )


def has_an_effect(recipe):
    if recipe.bug == "source-not-split" and len(recipe.sizes) == 1:
        return False
    if recipe.bug in SHARING_BUGS:
        return len(shared_documents(recipe)) >= FEWEST_SHARED_DOCUMENTS
    return any(effect_of_resume(recipe, step).differs_from is not None for step in checkpoints(recipe))


def checkpoints(recipe):
    """Returns the steps from which the default checks resume, each with the name of the check that does so."""
    if recipe.job == "script":
        return dict.fromkeys(range(recipe.save_every, recipe.steps, recipe.save_every), "sweep")
    return {recipe.steps // 4: "mid-epoch-0", 3 * recipe.steps // 4: "mid-epoch-n"}


class Token(NamedTuple):
    """A correct job trains on each of these once."""

    source: int
    lap: int  # how often its reader had really come to the end of the source, whatever the job's counter says
    document: int
    offset: int


class Reader:
    """Simulates one worker of one rank, or a rank that has no workers."""

    def __init__(self, recipe, rank, worker):
        self.recipe = recipe
        workers = max(1, recipe.workers)
        number = rank * workers + worker
        # For each bug: the shard that it reads, the number of shards, and the number that seeds its RNG.
        self.shard, self.shards, self.rng_number = {
            "workers-not-split": (rank, recipe.ranks, rank),
            "ranks-not-split": (worker, workers, worker),
            "ranks-not-split-own-seeds": (worker, workers, number),
        }.get(recipe.bug, (number, recipe.ranks * workers, number))
        self.true_laps = Counter()
        self.state = self.first_state()

    def first_state(self):
        return {
            "cursor": Counter(),
            "laps_done": Counter(),
            "shuffle_buffer": [],
            "leftover": [],
            "sampling_rng": random.Random(f"sampling {self.recipe.seed} {self.rng_number}"),
        }

    def restart(self):
        """Loses what the recipe's bug loses in a restart."""
        recipe = self.recipe
        if (recipe.bug, recipe.variable) == ("forgets", "cursor"):
            self.state["cursor"][recipe.source] = 0
        elif recipe.bug in ("forgets", "reset-by-iter"):
            self.state[recipe.variable] = self.first_state()[recipe.variable]

    def order(self, source):
        recipe = self.recipe
        mine = slice(self.shard, None, self.shards)
        if (recipe.bug, recipe.source) == ("source-not-split", source):
            mine = slice(None)
        documents = list(range(recipe.sizes[source]))
        shuffle = random.Random(f"lap {recipe.seed} {source} {self.state['laps_done'][source]}").shuffle
        if recipe.lap_order == "shuffle-then-shard":
            shuffle(documents)
        documents = documents[mine]
        if recipe.lap_order == "shard-then-shuffle":
            shuffle(documents)
        return documents

    def read(self):
        (source,) = self.state["sampling_rng"].choices(range(len(self.recipe.sizes)), self.recipe.weights)
        order = self.order(source)
        cursor = self.state["cursor"][source]
        length = len(read_document(self.recipe, source, order[cursor]))
        tokens = [Token(source, self.true_laps[source], order[cursor], offset) for offset in range(length)]
        wraps, self.state["cursor"][source] = divmod(cursor + 1, len(order))
        self.state["laps_done"][source] += wraps
        self.true_laps[source] += wraps
        return tokens

    def document(self):
        size = self.recipe.shuffle_size
        if not size:
            return self.read()
        waiting = self.state["shuffle_buffer"]
        while len(waiting) < size:
            waiting.append(self.read())
        return waiting.pop(self.state["sampling_rng"].randrange(size))

    def row(self):
        length = self.recipe.row_length
        if self.recipe.packing == "padded":
            return self.document()[:length]
        tokens = self.state["leftover"]
        while len(tokens) < length:
            tokens = tokens + self.document()
        kept = 1 if self.recipe.packing == "overlapping" else 0
        self.state["leftover"] = tokens[length - kept :]
        return tokens[:length]

    def will_never_give(self, tokens):
        """Returns those of the tokens that are in no buffer, and not in what is left of their lap.

        This reads on to the end of those laps, so the reader is of no use afterwards.
        """
        missing = set(tokens).difference(self.state["leftover"], *self.state["shuffle_buffer"])
        while any(token.lap >= self.true_laps[token.source] for token in missing):
            missing.difference_update(self.read())
        return missing


def simulate(recipe, rank, restart_at=None):
    """Returns a rank's batches and its readers. Reader `step % len(readers)` gives the batch of a step."""
    readers = [Reader(recipe, rank, worker) for worker in range(max(1, recipe.workers))]
    batches = []
    for step in range(recipe.steps):
        if step == restart_at:
            for reader in readers:
                reader.restart()
        reader = readers[step % len(readers)]
        batches.append([reader.row() for _ in range(recipe.batch_size)])
    return batches, readers


class Effect(NamedTuple):
    """What one restart does to the training, over all ranks."""

    differs_from: int | None  # the first step, counted from 0, whose batch is not that of the uninterrupted run
    skipped: int  # tokens of the uninterrupted run that never come in their lap, however long the job goes on
    repeated: int  # tokens that are trained on twice in one lap

    @property
    def loses_or_repeats(self):
        return bool(self.skipped or self.repeated)


def effect_of_resume(recipe, step):
    differing = []
    skipped = 0
    repeated = 0
    for rank in range(recipe.ranks):
        whole, _ = simulate(recipe, rank)
        resumed, readers = simulate(recipe, rank, restart_at=step)
        differing += [at for at in range(recipe.steps) if words_of(recipe, whole[at]) != words_of(recipe, resumed[at])]
        for worker, reader in enumerate(readers):
            expected = rows_in(whole[worker :: len(readers)])
            given = rows_in(resumed[worker :: len(readers)])
            skipped += len(reader.will_never_give(set().union(*expected).difference(*given)))
            if recipe.packing == "overlapping":
                given = [row[:-1] for row in given]  # the next row is meant to start with that token
            repeated += sum(map(len, given)) - len(set().union(*given))
    return Effect(min(differing, default=None), skipped, repeated)


def shared_documents(recipe):
    """Returns the documents, as (source, number), that two readers train on in the same lap."""
    readers_of = defaultdict(set)
    for rank in range(recipe.ranks):
        batches, readers = simulate(recipe, rank)
        for step, batch in enumerate(batches):
            for token in set().union(*batch):
                readers_of[token.source, token.lap, token.document].add((rank, step % len(readers)))
    return {(source, document) for (source, _, document), readers in readers_of.items() if len(readers) > 1}


def rows_in(batches):
    return [row for batch in batches for row in batch]


def words_of(recipe, batch):
    """Returns a simulated batch as the rows of numbers that the real pipeline gives."""
    documents = {(token.source, token.document) for row in batch for token in row}
    words = {key: read_document(recipe, *key) for key in documents}
    return [[words[token.source, token.document][token.offset] for token in row] for row in batch]
