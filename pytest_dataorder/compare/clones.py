"""Generators that go through the same states in two workers, two epochs or two ranks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Literal, NamedTuple

from ..records.history import Draw, History, Stream
from ..records.plan import WATCHED_FETCHES
from ..records.results import Result, failed
from ..records.words import some
from . import samples
from .thresholds import CHANCE, WELL_RECOGNISED

_CURES = {
    "workers": "seed the dataset's generator in each worker, from torch.utils.data.get_worker_info().seed",
    "epochs": "mix the epoch into its seed; torch.utils.data.get_worker_info().seed differs in each epoch and worker",
}
_MOST_COMPARED = 8


class Clone(NamedTuple):
    generator: str
    between: Literal["workers", "epochs", "ranks"]
    rank: int
    iterable: bool
    same_batches: bool  # the two passes also fetched the same

    def failure(self) -> Result:
        who = "the workers draw" if self.between == "workers" else "two epochs draw"
        headline = f"{who} the same numbers: {self.generator} goes through the same states in both"
        epoch = int(self.between == "epochs")
        return failed("cloned-rng", headline, _CURES[self.between], rank=self.rank, epoch=epoch, step=1 - epoch)


class _Pass(NamedTuple):
    """What one generator did while one process went through the dataset once."""

    rank: int
    first: Draw
    epochs: frozenset[int]  # those in which its batches were recorded
    batches: tuple[frozenset[int], ...]


def suspects(streams: dict[int, Stream]) -> list[Clone]:
    """For each generator and each way of being cloned, one case. Only an experiment shows that samples depend on it."""
    passes: defaultdict[tuple[str, int], list[_Pass]] = defaultdict(list)  # by generator and state
    for rank, stream in streams.items():
        for generator, states, found in _passes(rank, stream):
            for state in states:
                passes[generator, state].append(found)
    clones: dict[tuple[str, str], Clone] = {}
    for (generator, _), alike in passes.items():
        for one, other in combinations(alike[:_MOST_COMPARED], 2):
            if between := _between(one, other):
                clone = Clone(generator, between, other.rank, one.first.iterable, one.batches == other.batches)
                clones.setdefault((generator, between), clone)
    return sorted(clones.values(), key=lambda clone: ("workers", "epochs", "ranks").index(clone.between))


def shapes_samples(clone: Clone, run: History, stirred: History) -> bool:
    """Whether samples have other contents once the generator is disturbed. It may be reseeded for each, instead."""
    if stirred.fault or all(a.digests == b.digests for a, b in zip(run.streams, stirred.streams, strict=True)):
        return False
    if not clone.iterable:
        return True
    # The generator of a stream may only order or pick its samples, and then workers have good reason to share it.
    if identified := samples.identified(run, stirred):
        return all(list(a.keys) == list(b.keys) for a, b in zip(*(each.streams for each in identified), strict=True))
    rows = samples.Candidate(samples.WHOLE_ROWS, run.streams, stirred.streams)
    return len(run.streams[0].epochs) > 1 and rows.recognised < WELL_RECOGNISED


def _passes(rank: int, stream: Stream) -> Iterator[tuple[str, set[int], _Pass]]:
    fetches: defaultdict[int, list[Draw]] = defaultdict(list)
    for draw in stream.facts.draws:
        fetches[draw.fetcher].append(draw)
    reach = WATCHED_FETCHES * (1 + max((draw.worker or 0 for draw in stream.facts.draws), default=-1))
    recorded = [
        (epoch, _fetched(stream, position))
        for epoch, span in enumerate(stream.epochs[:_MOST_COMPARED])
        for position in span[:reach]
    ]
    for draws in fetches.values():
        # A pass that never reached the model, such as a validation, is in no epoch.
        epochs = frozenset(e for e, fields in recorded if fields <= draws[0].fields or draws[0].fields <= fields)
        for generator in draws[0].states.keys() | draws[-1].states.keys() if epochs else ():
            states = {draw.states[generator] for draw in draws if generator in draw.states}
            if len(states) > 1:  # drawn from all along, and not once for a shuffle
                yield generator, states, _Pass(rank, draws[0], epochs, tuple(draw.fields for draw in draws))


def _fetched(stream: Stream, position: int) -> frozenset[int]:
    """A script's model gets other tensors than its loader gave."""
    moments = stream.facts.script.moments
    if moments and (fetch := moments[position].fetch) and fetch.fields:
        return fetch.fields
    return frozenset(field.digest for field in stream.batches[position].fields.values())


def _between(one: _Pass, other: _Pass) -> Literal["workers", "epochs", "ranks"] | None:
    if one.rank != other.rank:
        return "ranks"
    if one.first.worker != other.first.worker and one.epochs & other.epochs:
        return "workers"
    return "epochs" if len(one.epochs | other.epochs) > 1 else None


def in_a_field(rank: int, stream: Stream, workers: int) -> Result | None:
    """For workers that cannot be watched. They take turns, so a round is `workers` batches in a row."""
    rounds = len(stream.epochs[0]) // workers if workers > 1 and stream.epochs else 0
    starts = range(0, rounds * workers, workers or 1)
    if rounds < 2 or any(stream.keys[start] == stream.keys[start + 1] for start in starts):
        return None
    for name, column in stream.columns.items():
        in_step = all(len(set(column[start : start + workers])) == 1 for start in starts)
        if in_step and max(Counter(column[start] for start in starts).values()) == 1 and column[0] is not None:
            heads = [stream.batches[start].fields[name].head for start in starts[:16] if column[start] is not None]
            if _looks_random(heads) and _chance_of_the_same(heads) ** (workers - 1) < CHANCE:
                return failed(
                    "cloned-rng",
                    f"the workers draw the same numbers: field `{name}` is equal across them for different samples",
                    f"steps 0 and 1 both have {name} = {some(heads[0])}",
                    _CURES["workers"],
                    rank=rank,
                    epoch=0,
                    step=1,
                )
    return None


def _chance_of_the_same(heads: list[tuple[object, ...]]) -> float:
    """That another worker has these very values. A few labels of a few classes may well be equal."""
    counts = Counter(value for head in heads for value in head)
    equal_pairs = sum(times * (times - 1) for times in counts.values())
    return (equal_pairs / (counts.total() * (counts.total() - 1))) ** counts.total()


def _looks_random(heads: list[tuple[object, ...]]) -> bool:
    """Counters and sorted labels are equal across workers too."""
    numbers = [value for head in heads for value in head if isinstance(value, int | float)]
    rises = {after > before for before, after in pairwise(numbers) if after != before}
    constant_batches = all(len(head) > 1 and len(set(head)) == 1 for head in heads)
    return len(rises) == 2 and len(set(heads)) == len(heads) and not constant_batches
