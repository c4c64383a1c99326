"""Finds RNGs that go through the same states in two workers, two epochs or two ranks, and so repeat their numbers.

The `variety` check gets candidates from `suspects`. It reruns the job with each of those RNGs disturbed, and asks
`rng_affects_samples` whether that changed the data. `in_a_field` covers workers whose RNGs cannot be watched.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Literal, NamedTuple

from ...records.history import Draw, History, Stream
from ...records.plan import WATCHED_FETCHES
from ...records.results import Result, failed
from ...records.words import some
from ..batches import samples
from ..thresholds import CHANCE, WELL_RECOGNISED

_FIXES = {
    "workers": "make a new RNG for each sample, from the seed, the epoch and the sample's index. "
    "In a stream, which has no index, seed one from the seed, the epoch, the rank and the worker's id",
    "epochs": "mix the epoch into that RNG's seed. Persistent workers learn of a new epoch only through shared memory",
}
# Of epochs, and of passes with one state. A seed that ignores the epoch or the worker shows in the second one already.
_MOST_COMPARED = 8


class Clone(NamedTuple):
    """An RNG that is suspected of giving the same random numbers in two passes through the dataset."""

    generator: str
    between: Literal["workers", "epochs", "ranks"]
    rank: int
    iterable: bool  # the dataset is a stream, and not map-style
    same_batches: bool  # the two passes also fetched the same batches

    def failure(self) -> Result:
        who = "the workers use" if self.between == "workers" else "two epochs use"
        headline = f"{who} the same random numbers: {self.generator} goes through the same states in both"
        epoch = int(self.between == "epochs")
        return failed("cloned-rng", headline, fix=_FIXES[self.between], rank=self.rank, epoch=epoch, step=1 - epoch)


class _Pass(NamedTuple):
    """What one RNG did while one process went through the dataset once."""

    rank: int
    first: Draw  # an early fetch, by which the pass is matched to an epoch
    epochs: frozenset[int]  # the epochs in which its batches were recorded
    batches: tuple[frozenset[int], ...]  # for each fetch, the digests of its fields


def suspects(streams: dict[int, Stream]) -> list[Clone]:
    """Returns one example for each RNG and each way in which it is cloned. `streams` is keyed by rank.

    These are only suspects: it takes another run to show that the samples depend on the RNG.
    """
    passes: defaultdict[tuple[str, int], list[_Pass]] = defaultdict(list)  # by generator and state
    for rank, stream in streams.items():
        for generator, states, dataset_pass in _passes(rank, stream):
            for state in states:
                passes[generator, state].append(dataset_pass)
    clones: dict[tuple[str, str], Clone] = {}
    for (generator, _), with_same_state in passes.items():
        for earlier, later in combinations(with_same_state[:_MOST_COMPARED], 2):
            if between := _between(earlier, later):
                # A step limit may have ended one of the passes early.
                same_batches = all(old == new for old, new in zip(earlier.batches, later.batches, strict=False))
                clone = Clone(generator, between, later.rank, earlier.first.iterable, same_batches)
                clones.setdefault((generator, between), clone)
    return sorted(clones.values(), key=lambda clone: ("workers", "epochs", "ranks").index(clone.between))


def rng_affects_samples(clone: Clone, run: History, disturbed: History) -> bool:
    """True if the samples have other contents in `disturbed`, a rerun of `run` with the clone's RNG disturbed.

    They do not if the RNG is reseeded for each sample.
    """
    if disturbed.fault or all(a.digests == b.digests for a, b in zip(run.streams, disturbed.streams, strict=True)):
        return False
    if not clone.iterable:
        return True
    # A stream may use its RNG only to order or pick samples, and then the workers have good reason to share it.
    if identified := samples.identified(run, disturbed):
        before, after = identified
        return all(list(a.keys) == list(b.keys) for a, b in zip(before.streams, after.streams, strict=True))
    rows = samples.Candidate(samples.WHOLE_ROWS, run.streams, disturbed.streams)
    return len(run.streams[0].epochs) > 1 and rows.recognised < WELL_RECOGNISED


def _passes(rank: int, stream: Stream) -> Iterator[tuple[str, set[int], _Pass]]:
    """Yields the name of each RNG, the states that it went through, and the pass in which it did so."""
    fetches: defaultdict[int, list[Draw]] = defaultdict(list)
    for draw in stream.facts.draws:
        fetches[draw.fetcher].append(draw)
    workers = 1 + max((draw.worker or 0 for draw in stream.facts.draws), default=-1)
    watched_batches = WATCHED_FETCHES * workers
    recorded = []
    for epoch, span in enumerate(stream.epochs[:_MOST_COMPARED]):
        for position in span[:watched_batches]:
            recorded.append((epoch, _fetched(stream, position)))

    for draws in fetches.values():
        first = draws[0]
        epochs = frozenset(epoch for epoch, fields in recorded if fields <= first.fields or first.fields <= fields)
        if not epochs:  # The pass never reached the model, as in a validation.
            continue
        for generator in dict.fromkeys(name for draw in draws for name in draw.states):
            states = {draw.states[generator] for draw in draws if generator in draw.states}
            if len(states) > 1:  # The RNG is used all along, and not just once for a shuffle.
                yield generator, states, _Pass(rank, first, epochs, tuple(draw.fields for draw in draws))


def _fetched(stream: Stream, position: int) -> frozenset[int]:
    """Returns the digests of a batch's fields as the loader gave them. A script's model may get other tensors."""
    moments = stream.facts.script.moments
    fetch = moments[position].fetch if moments else None
    if fetch and fetch.fields:
        return fetch.fields
    return frozenset(field.digest for field in stream.batches[position].fields.values())


def _between(earlier: _Pass, later: _Pass) -> Literal["workers", "epochs", "ranks"] | None:
    """Says what sets two passes apart. Returns None if they are of the same worker and epoch."""
    if earlier.rank != later.rank:
        return "ranks"
    if earlier.first.worker != later.first.worker and earlier.epochs & later.epochs:
        return "workers"
    return "epochs" if len(earlier.epochs | later.epochs) > 1 else None


def in_a_field(rank: int, stream: Stream, workers: int) -> Result | None:
    """Fails if a field looks random, yet is equal across the workers for different samples.

    This finds a cloned RNG in workers that cannot be watched. They take turns, so a round is `workers` batches in a
    row.
    """
    rounds = len(stream.epochs[0]) // workers if workers > 1 and stream.epochs else 0
    starts = range(0, rounds * workers, workers or 1)
    if rounds < 2 or any(stream.keys[start] == stream.keys[start + 1] for start in starts):
        return None
    for name, column in stream.columns.items():
        if not all(len(set(column[start : start + workers])) == 1 for start in starts):
            continue
        differs_between_rounds = max(Counter(column[start] for start in starts).values()) == 1
        if not differs_between_rounds or column[0] is None:
            continue
        heads = [stream.batches[start].fields[name].head for start in starts[:16] if column[start] is not None]
        if _looks_random(heads) and _chance_of_the_same(heads) ** (workers - 1) < CHANCE:
            return failed(
                "cloned-rng",
                f"the workers use the same random numbers: they have one value of `{name}` for different samples",
                f"steps 0 and 1 both have {name} = {some(heads[0])}",
                fix=_FIXES["workers"],
                rank=rank,
                epoch=0,
                step=1,
            )
    return None


def _chance_of_the_same(heads: list[tuple[object, ...]]) -> float:
    """Estimates the chance that another worker has exactly these values.

    A few labels from a few classes may well be equal. `heads` has the first values of a field in each batch.
    """
    counts = Counter(value for head in heads for value in head)
    equal_pairs = sum(times * (times - 1) for times in counts.values())
    return (equal_pairs / (counts.total() * (counts.total() - 1))) ** counts.total()


def _looks_random(heads: list[tuple[object, ...]]) -> bool:
    """Tells random values from counters and sorted labels, which are equal across workers too."""
    numbers = [value for head in heads for value in head if isinstance(value, int | float)]
    directions = {after > before for before, after in pairwise(numbers) if after != before}
    constant_batches = all(len(head) > 1 and len(set(head)) == 1 for head in heads)
    return len(directions) == 2 and len(set(heads)) == len(heads) and not constant_batches
