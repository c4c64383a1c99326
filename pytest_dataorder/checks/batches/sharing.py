"""Checks that the ranks share out each epoch, with no sample repeated and none left out.

The `partition` check calls `shares` and `twins` first, and `covers_declared` if the user gave `samples=`. The
comparison with a one-rank run is in `coverage.py`, which uses the helpers here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, zip_longest

from ...records.history import INDICES, History, Stream
from ...records.options import Allow, Options
from ...records.results import Evidence, Result, failed, inconclusive, passed
from ...records.symptoms import SharingSymptom
from ...records.words import count, listed, numbered, some
from . import samples
from .repeat import same
from .symptoms import first_difference

# The ranks of a group take one share of the data between them. The first rank of each group is its leader.
Groups = Sequence[Sequence[int]]
_ONE_PROCESS = (
    "give each rank and worker its own share, as DistributedSampler does. "
    "If this loader is for one process, set ranks=1. If these ranks should get the same data, set replicas="
)


def shares(history: History, groups: Groups, allow: Allow, *, are_alike: bool = True) -> Result | None:
    """Returns a failure if the ranks are uneven, or if replicas get different batches. It needs no sample ids.

    `are_alike` says that the ranks of a group should get the same batches. The stages of a pipeline do not.
    """
    if result := uneven(history.streams if are_alike else leaders(history, groups)):
        return result
    return _diverged_replicas(history.streams, groups, allow) if are_alike else None


def _diverged_replicas(streams: Sequence[Stream], groups: Groups, allow: Allow) -> Result | None:
    """Returns a failure if a rank gets other batches than the leader of its group."""
    for leader, *others in groups:
        for rank in others:
            if not same(History([streams[leader]]), History([streams[rank]]), allow):
                position = first_difference(streams[leader].digests, streams[rank].digests) or 0
                epoch, step = streams[leader].locate(position)
                headline = (
                    f"ranks {leader} and {rank} are replicas, yet their batches differ from epoch {epoch}, step {step}"
                )
                return failed("diverged", headline, rank=rank, epoch=epoch, step=step)
    return None


def twins(history: History, groups: Groups) -> Result | None:
    """Returns a failure if two groups get the same samples at every step."""
    holders: dict[tuple[int, ...], list[int]] = {}
    for leader, *_ in groups:
        holders.setdefault(tuple(history.streams[leader].keys), []).append(leader)
    alike = next((ranks for ranks in holders.values() if len(ranks) > 1), None)
    if alike is None:
        return None
    streams = [history.streams[rank] for rank in alike]
    if len({tuple(stream.digests) for stream in streams}) == 1:
        finding = "get the same batches"
    else:
        finding = f"get the same {_what_keys_cover(streams[0])} at every step, although their batches differ"
    return failed("overlap", f"{numbered('rank', alike)} {finding}", fix=_ONE_PROCESS, rank=alike[1], epoch=0, step=0)


def _what_keys_cover(stream: Stream) -> str:
    """Names the part of a batch that the stream's `keys` are digests of."""
    view = stream.inferred_from
    if view is None:
        return "ids" if stream.has_ids else "inputs"
    if view == INDICES:
        return "dataset indices"
    return f"`{view.field}`" if view.field else "rows"


def uneven(streams: Sequence[Stream]) -> Result | None:
    """Returns a failure if the ranks get unequal numbers of batches in some epoch."""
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


def covers_declared(history: History, groups: Groups, declared: int | Sequence[Hashable]) -> Result:
    """Compares each whole epoch with `samples=`, which is either a number of samples or their ids.

    The rule is strict. Less than one global batch may be padded or dropped, and nothing if the data divides evenly.
    """
    identified = samples.identified(history, history)
    if not identified:
        return inconclusive(f"samples= cannot be applied, since {samples.NOT_TOLD_APART}")
    history = identified[0]
    streams = leaders(history, groups)
    size = declared if isinstance(declared, int) else len(declared)
    batch = global_batch(streams)
    slack = 0 if size % batch == 0 and _is_regular(streams) else batch - 1
    compared = 0
    for epoch in range(whole_epochs(streams[0], streams[0].facts.step_bound)):
        got = epoch_ids(streams, epoch)
        compared += got.total()
        gap = Gap.from_number(got, declared) if isinstance(declared, int) else Gap.between(Counter(declared), got)
        # If samples are missing, the only legitimate repeats are the padding that evens out the ranks.
        loses_and_repeats = gap.missing and len(gap.repeated_ids) > -size % len(streams)
        if loses_and_repeats or max(gap.missing, gap.surplus) > slack:
            overlap = loses_and_repeats or (gap.surplus > slack and (gap.repeated_ids or gap.missing <= slack))
            return gap.failure("overlap" if overlap else "missing", epoch, history, groups, "samples=")
    return passed(evidence=Evidence(samples=compared))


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
        """Builds the gap when the expected ids are known."""
        missing = expected - got
        surplus = got - expected
        repeated = [sample for sample in surplus if got[sample] > 1]
        foreign = [sample for sample in surplus if got[sample] == 1]
        return cls(missing.total(), surplus.total(), list(missing), repeated, foreign)

    @classmethod
    def from_number(cls, got: Counter[Hashable], expected: int) -> Gap:
        """Builds the gap when only the number of distinct samples to expect is known."""
        repeated = [sample for sample, times in got.items() if times > 1]
        missing = max(0, expected - len(got))
        surplus = got.total() - min(expected, len(got))
        return cls(missing, surplus, (), repeated, ())

    def failure(self, symptom: SharingSymptom, epoch: int, history: History, groups: Groups, standard: str) -> Result:
        """Returns the failure that reports this gap. `standard` names what the epoch was compared with."""
        examples = (("missing", self.missing_ids), ("unexpected", self.foreign_ids))
        details = [f"  {what}: {some(ids)}" for what, ids in examples if ids and not isinstance(ids[0], samples.Row)]
        repeats, rank, step = about_repeats(history, groups, epoch, self.repeated_ids)
        details += repeats
        if standard != "samples=":
            details.append("if this loader is not meant for one rank, say what an epoch should cover with samples=")
        fix = _ONE_PROCESS if symptom == "overlap" and len(groups) > 1 and not self.missing else ""
        amounts = f"{count(self.surplus, 'sample')} too many and {self.missing:,} missing"
        headline = f"epoch {epoch} has {amounts}, compared with {standard}"
        return failed(symptom, headline, *details, fix=fix, rank=rank, epoch=epoch, step=step)


def about_repeats(
    history: History, groups: Groups, epoch: int, repeated: Sequence[Hashable]
) -> tuple[list[str], int | None, int | None]:
    """Returns message lines about the repeated samples, and the rank and step at which the first of them recurs."""
    sightings = _sightings(history, groups, epoch, repeated[0]) if repeated else []
    if len(sightings) < 2:
        return [], None, None
    places = listed((f"rank {rank} step {step}" for rank, step in sightings), 3)
    if isinstance(repeated[0], samples.Row):
        return [f"one sample comes at {places}"], *sightings[1]
    return [f"  repeated: {some(repeated)}", f"sample {some(repeated[:1])[1:-1]} comes at {places}"], *sightings[1]


def leaders(history: History, groups: Groups) -> list[Stream]:
    """Returns the stream of the first rank of each group."""
    return [history.streams[group[0]] for group in groups]


def epoch_ids(streams: Sequence[Stream], epoch: int) -> Counter[Hashable]:
    """Counts how often each sample comes in an epoch, over all the streams."""
    spans = [(stream, stream.epochs[epoch]) for stream in streams if epoch < len(stream.epochs)]
    return Counter(sample for stream, span in spans for sample in stream.ids(span.start, span.stop))


def global_batch(streams: Sequence[Stream]) -> int:
    """Returns the global batch size: the sum of each rank's largest batch in the first epoch."""
    return max(1, sum(max(_batch_sizes(stream), default=0) for stream in streams))


def _batch_sizes(stream: Stream) -> list[int]:
    """Returns the size of each batch of the first epoch."""
    stop = stream.epochs[0].stop if stream.epochs else 0
    return list(map(len, stream.samples(0, stop)))


def _is_regular(streams: Sequence[Stream]) -> bool:
    """True if on each rank the first epoch's batches have one size, apart from the last.

    With batches of varying size, a total that divides evenly is a coincidence.
    """
    return all(len(set(_batch_sizes(stream)[:-1])) <= 1 for stream in streams)


def whole_epochs(stream: Stream, step_bound: bool) -> int:
    """Returns the number of complete epochs. If a step limit ends the run (`step_bound`), the last may be partial."""
    epochs = stream.epochs
    cut_short = step_bound and (len(epochs) == 1 or len(epochs[-1]) < len(epochs[0]))
    return len(epochs) - cut_short


def _sightings(history: History, groups: Groups, epoch: int, sample: Hashable) -> list[tuple[int, int]]:
    """Returns the rank and step of each occurrence of a sample in an epoch, on the leaders of the groups."""
    sightings: list[tuple[int, int]] = []
    for rank, *_ in groups:
        stream = history.streams[rank]
        for span in stream.epochs[epoch : epoch + 1]:  # empty if the rank never reached that epoch
            for step, batch in enumerate(stream.samples(span.start, span.stop)):
                sightings.extend((rank, step) for member in batch if member == sample)
    return sightings


def replica_groups(history: History, options: Options) -> Groups:
    """Returns the groups that the `replicas` option gives. If it is not given, a script's model shows them."""
    ranks = len(history.streams)
    if "replicas" in options.given or not history.is_script:
        return options.groups(ranks)
    merged = [{rank} for rank in range(ranks)]
    for linked in _links(history):
        untouched = [group for group in merged if not group & linked]
        touched = [group for group in merged if group & linked]
        merged = [*untouched, set().union(*touched)]
    return sorted(map(sorted, merged))


def _links(history: History) -> Iterator[frozenset[int]]:
    """Yields sets of ranks that belong in one group. The sets may overlap."""
    streams = history.streams
    for stream in streams:
        partners = stream.facts.script.partners
        yield from partners.stages
        data_parallel = partners.averaging | (partners.sharded - partners.sharing)
        for sharing_a_layer in partners.sharing:
            for rank, other in combinations(sharing_a_layer, 2):
                # Sharing a layer is not enough: experts, for example, are spread over ranks with their own batches.
                same_batches = list(streams[rank].keys) == list(streams[other].keys)
                if same_batches and not any({rank, other} <= group for group in data_parallel):
                    yield frozenset([rank, other])
