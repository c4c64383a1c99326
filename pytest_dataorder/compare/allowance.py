"""Whether a difference stays within what `allow=` grants."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..model.history import Stream
from ..model.options import Allow
from ..words import count
from .symptoms import is_subsequence


class Use(NamedTuple):
    within: bool
    text: str


def measure(allow: Allow, references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> Use:
    triples = list(zip(references, starts, others, strict=True))
    expected = [list(reference.ids(cut)) for reference, cut, _ in triples]
    got = [list(other.ids()) for other in others]
    open_ended = references[0].facts.step_bound
    lost, repeated, foreign = _count(allow, references, expected, got, open_ended)
    used = f"{count(lost, 'sample')} lost and {repeated:,} repeated"
    if lost > allow.lost or repeated > allow.repeated:
        return Use(False, f"{used}, where allow= grants {allow.lost:,} and {allow.repeated:,}")
    if foreign:
        return Use(False, f"{count(foreign, 'sample')} that the reference never had, which allow= cannot grant")
    if not (allow.lost or allow.repeated) and any(len(other) != len(ref) - cut for ref, cut, other in triples):
        return Use(False, "the number of batches differs, which allow= does not grant")
    if not allow.order and not _in_order(allow, triples, expected, got, open_ended):
        return Use(False, "the order differs, which allow= does not grant")
    if not allow.values and not all(_same_values(*triple) for triple in triples):
        return Use(False, "values differ, which allow= does not grant")
    return Use(True, f"inexact within allow= ({used})")


def _count(
    allow: Allow,
    references: Sequence[Stream],
    expected: list[list[Hashable]],
    got: list[list[Hashable]],
    open_ended: bool,
) -> tuple[int, int, int]:
    known = {sample for reference in references for sample in reference.ids()}
    owed, came = _pooled(expected), _pooled(got)
    if not open_ended:
        surplus = came - owed
        foreign = sum(times for sample, times in surplus.items() if sample not in known)
        return (owed - came).total(), surplus.total() - foreign, foreign
    # Under a step count each repeat pushes a sample off the end, and each loss pulls a later one in.
    lost = _pooled([ids[: max(0, len(ids) - allow.repeated)] for ids in expected]) - came
    surplus = _pooled([ids[: max(0, len(ids) - allow.lost)] for ids in got]) - owed
    return lost.total(), sum(times for sample, times in surplus.items() if sample in known), 0


def _pooled(streams: list[list[Hashable]]) -> Counter[Hashable]:
    return Counter(sample for stream in streams for sample in stream)


def _in_order(
    allow: Allow,
    triples: list[tuple[Stream, int, Stream]],
    expected: list[list[Hashable]],
    got: list[list[Hashable]],
    open_ended: bool,
) -> bool:
    if not (allow.lost or allow.repeated):
        return all(list(reference.keys[cut:]) == list(other.keys) for reference, cut, other in triples)
    pairs = list(zip(expected, got, strict=True))
    if not open_ended and not (allow.lost and allow.repeated):
        return all(is_subsequence(came, owed) if allow.lost else is_subsequence(owed, came) for owed, came in pairs)
    budget = (allow.lost + allow.repeated) * (2 if open_ended else 1)
    for owed, came in pairs:
        budget -= _edits(owed, came, budget)
    return budget >= 0


def _edits(old: Sequence[Hashable], new: Sequence[Hashable], most: int) -> int:
    """The fewest deletions and insertions that turn one into the other (Myers), or `most + 1`."""
    furthest = {1: 0}
    for edits in range(most + 1):
        for diagonal in range(-edits, edits + 1, 2):
            inserts = diagonal == -edits or (diagonal != edits and furthest[diagonal - 1] < furthest[diagonal + 1])
            x = furthest[diagonal + 1] if inserts else furthest[diagonal - 1] + 1
            while x < len(old) and x - diagonal < len(new) and old[x] == new[x - diagonal]:
                x += 1
            if x >= len(old) and x - diagonal >= len(new):
                return edits
            furthest[diagonal] = x
    return max(most, 0) + 1


def _same_values(reference: Stream, cut: int, other: Stream) -> bool:
    """Contents can be compared only where a batch still holds the same samples."""
    if list(reference.keys[cut:]) == list(other.keys):
        return list(reference.digests[cut:]) == list(other.digests)
    owed = set(reference.keys[cut:])
    versions = set(zip(reference.keys, reference.digests, strict=True))
    return all(
        key not in owed or (key, digest) in versions for key, digest in zip(other.keys, other.digests, strict=True)
    )
