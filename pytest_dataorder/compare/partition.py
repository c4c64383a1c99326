"""The ranks must share out each epoch: nothing twice, nothing left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ..model.history import OWN_LOOP, History, Stream
from ..model.options import Allow
from ..model.results import Result, failed, passed
from ..words import count, listed, numbered, some
from .repeat import same
from .symptoms import first_difference

Groups = Sequence[Sequence[int]]
_ONE_PROCESS = "if this loader is for one process, set ranks=1; if these ranks should agree, set replicas="


def shares(history: History, groups: Groups, allow: Allow) -> Result | None:
    """What can be told without ids. None if nothing is wrong."""
    streams = history.streams
    if result := uneven(streams):
        return result
    for leader, *others in groups:
        for rank in others:
            if not same(History([streams[leader]]), History([streams[rank]]), allow):
                epoch, step = streams[leader].locate(
                    first_difference(streams[leader].digests, streams[rank].digests) or 0
                )
                headline = (
                    f"ranks {leader} and {rank} are replicas, yet their batches differ from epoch {epoch}, step {step}"
                )
                return failed("diverged", headline, rank=rank, epoch=epoch, step=step)
    holders: dict[tuple[int, ...], list[int]] = {}
    for leader, *_ in groups:
        holders.setdefault(tuple(streams[leader].keys), []).append(leader)
    if twins := next((ranks for ranks in holders.values() if len(ranks) > 1), None):
        return failed(
            "overlap", f"{numbered('rank', twins)} get the same batches", _ONE_PROCESS, rank=twins[1], epoch=0, step=0
        )
    return None


def uneven(streams: Sequence[Stream]) -> Result | None:
    for epoch, spans in enumerate(zip_longest(*(stream.epochs for stream in streams), fillvalue=range(0))):
        by_size: dict[int, list[int]] = {}
        for rank, span in enumerate(spans):
            by_size.setdefault(len(span), []).append(rank)
        if len(by_size) > 1:
            sizes = listed((f"{size} on {numbered('rank', ranks)}" for size, ranks in by_size.items()), 4)
            return failed(
                "uneven",
                f"ranks get unequal numbers of batches in epoch {epoch}: {sizes}",
                "a rank that runs out early leaves the others waiting in their next collective",
                rank=min(by_size.values(), key=len)[0],
                epoch=epoch,
                step=min(by_size),
            )
    return None


def covers_declared(history: History, groups: Groups, samples: int | Sequence[Hashable]) -> Result:
    streams = leaders(history, groups)
    epochs = _whole_epochs(streams[0], streams[0].facts.step_bound)
    if not epochs:
        return passed("ids were not compared: a step count cuts the epoch short")
    size = samples if isinstance(samples, int) else len(samples)
    batch = global_batch(streams)
    slack = 0 if size % batch == 0 and _is_regular(streams) else batch - 1
    for epoch in range(epochs):
        got = epoch_ids(streams, epoch)
        gap = Gap.from_number(got, samples) if isinstance(samples, int) else Gap.between(Counter(samples), got)
        if result := gap.beyond(slack, epoch, history, groups, "samples="):
            return result
    return passed()


def covers_as_one_rank(history: History, groups: Groups, single: Stream) -> Result:
    streams = leaders(history, groups)
    # An own loop that takes as many steps on one rank as on several is counting steps.
    counts_steps = single.facts.driver == OWN_LOOP and len(single) == len(streams[0]) and len(streams[0].epochs) > 1
    epochs = min(_whole_epochs(stream, stream.facts.step_bound or counts_steps) for stream in (single, streams[0]))
    if not epochs:
        return passed("ids were not compared: a step count cuts the epoch short")
    first, same_every_epoch = epoch_ids([single], 0), True
    for epoch in range(epochs):
        expected = epoch_ids([single], epoch)
        if expected.total() > len(expected):
            return passed("ids were not compared: a run with one rank repeats ids itself")
        same_every_epoch &= expected == first
    batch = global_batch(streams)
    exact = same_every_epoch and len(first) % batch == 0 and _is_regular([single])
    for epoch in range(epochs):
        gap = Gap.between(epoch_ids([single], epoch), epoch_ids(streams, epoch))
        # A sample that the one-rank run lacks shows that it divides evenly only because it dropped its own tail.
        slack = 0 if exact and not (single.facts.drops_last and gap.foreign_ids and not gap.repeated_ids) else batch - 1
        if result := gap.beyond(slack, epoch, history, groups, "a run with one rank and no workers"):
            return result
    return passed()


@dataclass(frozen=True)
class Gap:
    """How an epoch's ids differ from the expected ones."""

    missing: int
    surplus: int
    missing_ids: Sequence[Hashable]
    repeated_ids: Sequence[Hashable]
    foreign_ids: Sequence[Hashable]

    @classmethod
    def between(cls, expected: Counter[Hashable], got: Counter[Hashable]) -> Gap:
        missing, surplus = expected - got, got - expected
        repeated = [sample for sample in surplus if got[sample] > 1]
        return cls(missing.total(), surplus.total(), list(missing), repeated, [s for s in surplus if got[s] == 1])

    @classmethod
    def from_number(cls, got: Counter[Hashable], expected: int) -> Gap:
        repeated = [sample for sample, times in got.items() if times > 1]
        return cls(max(0, expected - len(got)), got.total() - min(expected, len(got)), (), repeated, ())

    def beyond(self, slack: int, epoch: int, history: History, groups: Groups, standard: str) -> Result | None:
        if max(self.missing, self.surplus) <= slack:
            return None
        details = [
            f"{what}: {some(ids)}"
            for what, ids in (
                ("missing", self.missing_ids),
                ("repeated", self.repeated_ids),
                ("unexpected", self.foreign_ids),
            )
            if ids
        ]
        rank = step = None
        if self.repeated_ids:
            sightings = _sightings(history, groups, epoch, self.repeated_ids[0])
            rank, step = sightings[1]
            details.append(
                f"sample {some(self.repeated_ids[:1])[1:-1]} comes at "
                + listed((f"rank {r} step {s}" for r, s in sightings), 3)
            )
        if standard != "samples=":
            details.append("if that run is no standard for this loader, state what an epoch should cover with samples=")
        overlap = self.surplus > slack and (self.repeated_ids or self.missing <= slack)
        if overlap and len(groups) > 1 and not self.missing:
            details.append(_ONE_PROCESS)
        amounts = f"{count(self.surplus, 'sample')} too many and {self.missing:,} missing"
        return failed(
            "overlap" if overlap else "missing",
            f"epoch {epoch} has {amounts}, compared with {standard}",
            *details,
            rank=rank,
            epoch=epoch,
            step=step,
        )


def leaders(history: History, groups: Groups) -> list[Stream]:
    return [history.streams[group[0]] for group in groups]


def epoch_ids(streams: Sequence[Stream], epoch: int) -> Counter[Hashable]:
    spans = [(stream, stream.epochs[epoch]) for stream in streams if epoch < len(stream.epochs)]
    return Counter(sample for stream, span in spans for sample in stream.ids(span.start, span.stop))


def global_batch(streams: Sequence[Stream]) -> int:
    return max(1, sum(max(_batch_sizes(stream), default=0) for stream in streams))


def _batch_sizes(stream: Stream) -> list[int]:
    return [len(batch.ids or ()) for batch in stream.between(0, stream.epochs[0].stop if stream.epochs else 0)]


def _is_regular(streams: Sequence[Stream]) -> bool:
    """With batches of varying size, a total that divides evenly is a coincidence."""
    return all(len(set(_batch_sizes(stream)[:-1])) <= 1 for stream in streams)


def _whole_epochs(stream: Stream, step_bound: bool) -> int:
    epochs = stream.epochs
    cut_short = step_bound and (len(epochs) == 1 or len(epochs[-1]) < len(epochs[0]))
    return len(epochs) - cut_short


def _sightings(history: History, groups: Groups, epoch: int, sample: Hashable) -> list[tuple[int, int]]:
    return [
        (rank, step)
        for rank, *_ in groups
        for span in history.streams[rank].epochs[epoch : epoch + 1]
        for step, batch in enumerate(history.streams[rank].between(span.start, span.stop))
        for found in batch.ids or ()
        if found == sample
    ]
