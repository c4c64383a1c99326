"""Whether a difference stays within what `allow=` grants."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

from ..records.history import Stream
from ..records.options import Allow
from ..records.warnings import InexactResume
from ..records.words import count
from .samples import share_most
from .symptoms import first_difference


class Use(NamedTuple):
    verdict: Literal["within", "beyond", "unsure"]
    text: str
    inexact: InexactResume | None = None  # if it is within
    counts_samples: bool = False  # the text says how many were lost and repeated

    @property
    def within(self) -> bool:
        return self.verdict == "within"


class _Tally(NamedTuple):
    lost: int
    repeated: int
    foreign: int = 0


@dataclass(frozen=True)
class _Rank:
    reference: Stream
    start: int
    other: Stream

    @cached_property
    def owed(self) -> list[Hashable]:
        return list(self.reference.ids(self.start))

    @cached_property
    def came(self) -> list[Hashable]:
        return list(self.other.ids())


def measure(allow: Allow, references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> Use:
    ranks = [_Rank(*each) for each in zip(references, starts, others, strict=True)]
    open_ended = references[0].facts.step_bound
    tally = _tally(ranks, in_any_order=allow.order)
    used = f"{count(tally.lost, 'sample')} lost and {tally.repeated:,} repeated"
    if tally.lost > allow.lost or tally.repeated > allow.repeated:
        return Use("beyond", f"{used}, where allow= grants {allow.lost:,} and {allow.repeated:,}", counts_samples=True)
    if tally.foreign:
        return Use(
            "beyond", f"{count(tally.foreign, 'sample')} that the reference never had, which allow= cannot grant"
        )
    surpluses = {len(rank.other) - len(rank.reference) + rank.start for rank in ranks}
    if surpluses != {0} and not (allow.lost or allow.repeated):
        return Use("beyond", "the number of batches differs, which allow= does not grant")
    if len(surpluses) > 1 or (_are_even(references, starts) and not _are_even(others, [0] * len(others))):
        return Use("beyond", "the ranks get unequal numbers of batches, which allow= cannot grant")
    if not allow.order and not _in_order(allow, ranks, tally, open_ended):
        return Use("beyond", "the order differs, which allow= does not grant")
    if not allow.values and not all(map(_same_values, ranks)):
        return Use("beyond", "values differ, which allow= does not grant")
    owed = sum(len(rank.owed) for rank in ranks)
    if allow.lost >= owed and (tally.lost or any(rank.owed != rank.came for rank in ranks)):
        reason = f"allow= grants {count(allow.lost, 'lost sample')}, and only {owed:,} were still to come"
        return Use("unsure", f"{reason}, so losing all would pass: use more data, or a smaller allowance")
    inexact = InexactResume(tally.lost, tally.repeated)
    return Use("within", inexact.summary, inexact)


def _tally(ranks: Sequence[_Rank], *, in_any_order: bool) -> _Tally:
    reference = ranks[0].reference
    if not reference.facts.step_bound:
        return _tally_to_the_end(ranks)
    has_its_epochs = all(_ends(rank.reference, rank.start) == _ends(rank.other, 0) for rank in ranks)
    if in_any_order and has_its_epochs and len(reference.epochs) > 1:
        return _tally_by_epoch(ranks)
    return _tally_to_a_step_count(ranks)


def _ends(stream: Stream, start: int) -> list[int]:
    return [span.stop - start for span in stream.epochs if span.stop > start]


def _tally_by_epoch(ranks: Sequence[_Rank]) -> _Tally:
    """A step count ends the last epoch early, so in another order it may hold any samples, each once."""
    lost = repeated = 0
    epochs = ranks[0].reference.epochs
    for epoch in range(ranks[0].reference.locate(ranks[0].start)[0], len(epochs)):
        had, came = Counter[Hashable](), Counter[Hashable]()
        for rank in ranks:
            first, end = rank.reference.epochs[epoch].start, rank.reference.epochs[epoch].stop
            had.update(rank.reference.ids(first, end))
            came.update(rank.reference.ids(first, max(first, rank.start)))
            came.update(rank.other.ids(max(0, first - rank.start), end - rank.start))
        again = max(0, len(had) - len(came))
        lost, repeated = lost + again * (epoch < len(epochs) - 1), repeated + again
    known = {sample for rank in ranks for sample in rank.reference.ids()}
    return _Tally(lost, repeated, sum(sample not in known for rank in ranks for sample in rank.came))


def _tally_to_the_end(ranks: Sequence[_Rank]) -> _Tally:
    """Epoch by epoch where possible, or a sample that one repeats would make up for its loss in another."""
    reference = [sample for rank in ranks for sample in _labelled(rank.reference, 0)]
    owed = Counter(sample for rank in ranks for sample in _labelled(rank.reference, rank.start))
    came = Counter(sample for rank in ranks for sample in _labelled(rank.other, 0))
    epochs: defaultdict[int, set[Hashable]] = defaultdict(set)
    for label, sample in reference:
        epochs[label].add(sample)
    first, *later = epochs.values()
    same_labels = all(rank.other.labels[-1:] == rank.reference.labels[-1:] for rank in ranks)
    if not (same_labels and all(share_most(first, epoch) for epoch in later)):
        owed, came = (Counter((0, sample) for _, sample in each.elements()) for each in (owed, came))
    known, surplus = first.union(*later), came - owed
    foreign = sum(times for (_, sample), times in surplus.items() if sample not in known)
    return _Tally((owed - came).total(), surplus.total() - foreign, foreign)


def _tally_to_a_step_count(ranks: Sequence[_Rank]) -> _Tally:
    """Each repeat pushes a sample off the end, and each loss pulls a later one in."""
    known = Counter(sample for rank in ranks for sample in rank.reference.ids())
    owed, came = _pooled(rank.owed for rank in ranks), _pooled(rank.came for rank in ranks)
    absent = (owed - came).total()
    if len(known) == known.total():
        early = _pooled(_before_the_last_owed(rank, owed) for rank in ranks)
        repeated = sum(times for sample, times in (early - owed).items() if sample in known)
    else:  # the data wraps around, so what was pulled in looks like a repeat
        share = -(-absent // len(ranks))
        repeated = (_pooled(rank.came[: max(0, len(rank.came) - share)] for rank in ranks) - owed).total()
        repeated = max(repeated if repeated >= absent else 0, sum(map(_replayed, ranks)))
    return _Tally(max(0, absent - repeated), repeated)


def _before_the_last_owed(rank: _Rank, owed: Counter[Hashable]) -> list[Hashable]:
    """What follows it may be the data starting over just past the reference's end."""
    last = rank.came.index(rank.owed[-1]) if rank.owed and rank.owed[-1] in rank.came else len(rank.came)
    return rank.came[:last] + [sample for sample in rank.came[last:] if sample in owed]


def _replayed(rank: _Rank) -> int:
    """The samples in leading batches that the reference had before the cut, and not after it."""
    past = set(rank.reference.keys[: rank.start]) - set(rank.reference.keys[rank.start :])
    return sum(map(len, rank.other.samples(0, len(list(takewhile(past.__contains__, rank.other.keys))))))


def _labelled(stream: Stream, start: int) -> Iterable[tuple[int, Hashable]]:
    batches = zip(stream.labels[start:], stream.samples(start), strict=True)
    return ((label, sample) for label, batch in batches for sample in batch)


def _pooled(streams: Iterable[list[Hashable]]) -> Counter[Hashable]:
    return Counter(sample for stream in streams for sample in stream)


def _are_even(streams: Sequence[Stream], starts: Sequence[int]) -> bool:
    return len({tuple(stream.labels[start:]) for stream, start in zip(streams, starts, strict=True)}) == 1


def _in_order(allow: Allow, ranks: Sequence[_Rank], tally: _Tally, open_ended: bool) -> bool:
    if not (allow.lost or allow.repeated):
        return all(list(rank.reference.keys[rank.start :]) == list(rank.other.keys) for rank in ranks)
    if not allow.repeated:
        left_out = [_left_out(rank.came, rank.owed, open_ended) for rank in ranks]
        return None not in left_out and sum(filter(None, left_out)) <= allow.lost
    if not allow.lost:
        added = [_left_out(rank.owed, rank.came, open_ended) for rank in ranks]
        return None not in added and sum(filter(None, added)) <= allow.repeated
    edits = 2 * (allow.lost + allow.repeated) if open_ended else tally.lost + tally.repeated
    return sum(_edits(rank.owed, rank.came, edits) for rank in ranks) <= edits


def _left_out(part: list[Hashable], whole: list[Hashable], open_ended: bool) -> int | None:
    """How much of `whole` is passed over to match `part` in order. An open-ended `part` may go on past its end."""
    matched = 0
    for sample in whole:
        if matched < len(part) and part[matched] == sample:
            matched += 1
    if matched < len(part) and not open_ended:
        return None
    passed_over = Counter(whole) - Counter(part[:matched])
    if open_ended and len(set(whole)) == len(whole) and not passed_over.keys().isdisjoint(part[matched:]):
        return None  # they came after all, out of order
    return len(whole) - matched


def _edits(old: list[Hashable], new: list[Hashable], reach: int) -> int:
    """The fewest deletions and insertions that turn one into the other, if that is at most `reach` (Hunt-Szymanski)."""
    start = first_difference(old, new)
    if start is None:
        return 0
    old, new = old[start:], new[start:]
    end = first_difference(old[::-1], new[::-1]) or 0
    old, new = old[: len(old) - end], new[: len(new) - end]
    places: defaultdict[Hashable, list[int]] = defaultdict(list)
    for place, sample in enumerate(old):
        places[sample].append(place)
    ends: list[int] = []  # for each length, the earliest place at which a common subsequence ends
    for at, sample in enumerate(new):
        found = places.get(sample, [])
        for place in reversed(found[bisect_left(found, at - reach) : bisect_right(found, at + reach)]):
            length = bisect_left(ends, place)
            ends[length : length + 1] = [place]
    return len(old) + len(new) - 2 * len(ends)


def _same_values(rank: _Rank) -> bool:
    """Contents can be compared only where a batch still holds the same samples."""
    reference, start, other = rank.reference, rank.start, rank.other
    if list(reference.keys[start:]) == list(other.keys):
        return list(reference.digests[start:]) == list(other.digests)
    owed = set(reference.keys[start:])
    versions = set(zip(reference.keys, reference.digests, strict=True))
    return all(
        key not in owed or (key, digest) in versions for key, digest in zip(other.keys, other.digests, strict=True)
    )
