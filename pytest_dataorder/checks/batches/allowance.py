"""Decides whether a run's differences from the uninterrupted run (the reference) stay within what `allow=` grants.

`resume.py` and `repeat.py` call `measure` once they know that two runs differ, and which samples each batch holds.
Where tokens are packed into other rows, `resume.py` calls `of_tokens` instead.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, takewhile
from math import ceil
from typing import Literal, NamedTuple

from ...records.history import Stream
from ...records.options import Allow
from ...records.warnings import InexactResume
from ...records.words import count
from .epochs import lap_length
from .samples import share_most
from .symptoms import first_difference
from .token_counts import TokenTally


class Use(NamedTuple):
    """Whether a run stayed within its allowance, with a sentence that explains it to the user."""

    verdict: Literal["within", "beyond", "unsure"]
    text: str
    inexact: InexactResume | None = None  # the warning to give, if the verdict is "within"
    counts_samples: bool = False  # `text` already says how many samples were lost and repeated

    @property
    def within(self) -> bool:
        return self.verdict == "within"


_OTHER_ORDER = Use("beyond", "the order differs, and allow= does not accept that")


class _Tally(NamedTuple):
    """Numbers of samples, summed over all ranks."""

    lost: int
    repeated: int
    foreign: int = 0  # samples that the reference never had


@dataclass(frozen=True)
class _Rank:
    """One rank's batches in both runs. `other` should continue `reference` from the position `start`."""

    reference: Stream
    start: int
    other: Stream

    @cached_property
    def past(self) -> list[Hashable]:
        return list(self.reference.ids(0, self.start))

    @cached_property
    def expected(self) -> list[Hashable]:
        return list(self.reference.ids(self.start))

    @cached_property
    def got(self) -> list[Hashable]:
        return list(self.other.ids())


def measure(allow: Allow, references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> Use:
    """Compares each rank in `others` with its reference from its start on. Reports the first rule that is broken."""
    ranks = [_Rank(reference, start, other) for reference, start, other in zip(references, starts, others, strict=True)]
    open_ended = references[0].facts.step_bound
    tally = _tally(ranks, in_any_order=allow.order)
    used = f"the resume skips {count(tally.lost, 'sample')} and repeats {tally.repeated:,}"
    if tally.lost > allow.lost or tally.repeated > allow.repeated:
        return Use(
            "beyond", f"{used}, but allow= accepts only {allow.lost:,} and {allow.repeated:,}", counts_samples=True
        )
    if tally.foreign:
        return Use(
            "beyond", f"the uninterrupted run lacks {tally.foreign:,} of the samples, and allow= cannot accept that"
        )

    if refusal := _other_length(allow, references, starts, others):
        return refusal
    if not allow.order and not _in_order(allow, ranks, tally, open_ended):
        return _OTHER_ORDER
    if not allow.values and not all(map(_same_values, ranks)):
        return Use("beyond", "values differ, and allow= does not accept that")

    remaining = sum(len(rank.expected) for rank in ranks)
    if allow.lost >= remaining and (tally.lost or any(rank.expected != rank.got for rank in ranks)):
        return _grants_all(allow, remaining)
    inexact = InexactResume(tally.lost, tally.repeated)
    return Use("within", inexact.summary, inexact)


def of_tokens(
    allow: Allow,
    tally: TokenTally,
    per_row: int,
    references: Sequence[Stream],
    starts: Sequence[int],
    others: Sequence[Stream],
) -> Use:
    """Like `measure`, for tokens that are packed into other rows. A row's worth of tokens counts as one sample."""
    lost, repeated = ceil(tally.lost / per_row), ceil(tally.repeated / per_row)
    if lost > allow.lost or repeated > allow.repeated:
        granted = f"{allow.repeated:,} repeated and {count(allow.lost, 'lost row')} of {per_row:,} tokens"
        return Use("beyond", f"{tally.text}, but allow= accepts only {granted}", counts_samples=True)
    if refusal := _other_length(allow, references, starts, others):
        return refusal
    if not allow.order and not tally.is_in_order:
        return _OTHER_ORDER
    if allow.lost and allow.lost >= tally.owed // per_row:
        return _grants_all(allow, tally.owed // per_row)
    inexact = InexactResume(lost, repeated)
    return Use("within", f"{inexact.summary}: {tally.text}", inexact)


def _other_length(
    allow: Allow, references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]
) -> Use | None:
    """Refuses another number of batches, unless lost or repeated samples explain it and the ranks stay even."""
    ranks = zip(references, starts, others, strict=True)
    extra_batches = {len(other) - len(reference) + start for reference, start, other in ranks}
    if extra_batches != {0} and not (allow.lost or allow.repeated):
        return Use("beyond", "the number of batches differs, and allow= does not accept that")
    if len(extra_batches) > 1 or (_are_even(references, starts) and not _are_even(others, [0] * len(others))):
        return Use("beyond", "the ranks get unequal numbers of batches, and allow= cannot accept that")
    return None


def _grants_all(allow: Allow, remaining: int) -> Use:
    reason = f"allow= accepts {count(allow.lost, 'lost sample')}, and only {remaining:,} were still to come"
    return Use("unsure", f"{reason}, so losing them all would pass. Use more data, or a smaller allowance")


def _tally(ranks: Sequence[_Rank], *, in_any_order: bool) -> _Tally:
    """Counts lost and repeated samples. The method depends on whether the data or a step count ends the job."""
    reference = ranks[0].reference
    if not reference.facts.step_bound:
        return _tally_to_the_end(ranks)
    same_epoch_ends = all(_epoch_ends(rank.reference, rank.start) == _epoch_ends(rank.other, 0) for rank in ranks)
    if in_any_order and same_epoch_ends and len(reference.epochs) > 1:
        return _tally_by_epoch(ranks, [_epochs_in_samples(rank.reference) for rank in ranks])
    tallies = [_tally_to_a_step_count(ranks)]
    if in_any_order and (laps := _laps(ranks)):
        tallies.append(_tally_by_epoch(ranks, [laps] * len(ranks)))
    return min(tallies, key=sum)  # after a skip, the laps no longer begin at the same steps


def _epochs_in_samples(stream: Stream) -> list[range]:
    """Returns the epochs as ranges of samples, and not of batches."""
    before = list(accumulate(map(len, stream.samples()), initial=0))
    return [range(before[span.start], before[span.stop]) for span in stream.epochs]


def _laps(ranks: Sequence[_Rank]) -> list[range]:
    """Finds the epochs of a job that cuts them all from one iterator, by where its samples come round again."""
    if any(len(rank.got) != len(rank.expected) for rank in ranks):
        return []
    uninterrupted = [rank.past + rank.expected for rank in ranks]
    length = lap_length(uninterrupted)
    return [range(start, start + length) for start in range(0, len(uninterrupted[0]), length)] if length else []


def _epoch_ends(stream: Stream, start: int) -> list[int]:
    """Returns where the epochs after the position `start` end, counted from that position."""
    return [span.stop - start for span in stream.epochs if span.stop > start]


def _tally_by_epoch(ranks: Sequence[_Rank], epochs: Sequence[Sequence[range]]) -> _Tally:
    """Counts for a job that ends at a step count and is allowed to reorder its epochs.

    The step count ends the last epoch early. In another order that epoch may hold any samples, each once, so nothing
    counts as lost in it.
    """
    uninterrupted = [rank.past + rank.expected for rank in ranks]
    resumed = [rank.past + rank.got for rank in ranks]

    def distinct(runs: Sequence[list[Hashable]], spans: Sequence[range]) -> int:
        return len({sample for run, span in zip(runs, spans, strict=True) for sample in run[span.start : span.stop]})

    shortfalls = []
    for spans in zip(*epochs, strict=False):
        shortfalls.append(max(0, distinct(uninterrupted, spans) - distinct(resumed, spans)))
    known = set[Hashable]().union(*uninterrupted)
    foreign = sum(sample not in known for rank in ranks for sample in rank.got)
    return _Tally(sum(shortfalls[:-1]), sum(shortfalls), foreign)


def _tally_to_the_end(ranks: Sequence[_Rank]) -> _Tally:
    """Counts for a job that runs to the end of its data.

    Samples are counted per epoch where possible. Otherwise a repeat in one epoch would make up for a loss in another.
    """
    reference = [sample for rank in ranks for sample in _with_epoch_labels(rank.reference, 0)]
    expected = Counter(sample for rank in ranks for sample in _with_epoch_labels(rank.reference, rank.start))
    got = Counter(sample for rank in ranks for sample in _with_epoch_labels(rank.other, 0))
    epochs: defaultdict[int, set[Hashable]] = defaultdict(set)
    for label, sample in reference:
        epochs[label].add(sample)
    first, *later = epochs.values()
    same_last_label = all(rank.other.labels[-1:] == rank.reference.labels[-1:] for rank in ranks)
    if not (same_last_label and all(share_most(first, epoch) for epoch in later)):
        # The epochs cannot be matched up, so all samples count as epoch 0.
        expected = Counter((0, sample) for _, sample in expected.elements())
        got = Counter((0, sample) for _, sample in got.elements())
    known = first.union(*later)
    surplus = got - expected
    foreign = sum(times for (_, sample), times in surplus.items() if sample not in known)
    return _Tally((expected - got).total(), surplus.total() - foreign, foreign)


def _tally_to_a_step_count(ranks: Sequence[_Rank]) -> _Tally:
    """Counts for a job that ends at a step count.

    There each repeat pushes a sample off the end of the run, and each loss pulls a later sample in.
    """
    known = Counter(sample for rank in ranks for sample in rank.reference.ids())
    expected = _pooled(rank.expected for rank in ranks)
    got = _pooled(rank.got for rank in ranks)
    absent = (expected - got).total()
    if len(known) == known.total():
        early = _pooled(_without_overrun(rank, expected) for rank in ranks)
        repeated = sum(times for sample, times in (early - expected).items() if sample in known)
    else:
        # The data wraps around, so the samples that were pulled in at the end look like repeats. They are cut off.
        absent_per_rank = -(-absent // len(ranks))  # rounded up
        early = _pooled(rank.got[: max(0, len(rank.got) - absent_per_rank)] for rank in ranks)
        repeated = (early - expected).total()
        if repeated < absent:
            repeated = 0
        repeated = max(repeated, sum(map(_replayed, ranks)))
    return _Tally(max(0, absent - repeated), repeated)


def _without_overrun(rank: _Rank, expected: Counter[Hashable]) -> list[Hashable]:
    """Returns the rank's samples, without the unexpected ones that follow its last expected sample.

    Those may only be the data starting over, just past the end of the reference.
    """
    last = len(rank.got)
    if rank.expected and rank.expected[-1] in rank.got:
        last = rank.got.index(rank.expected[-1])
    return rank.got[:last] + [sample for sample in rank.got[last:] if sample in expected]


def _replayed(rank: _Rank) -> int:
    """Counts the samples in the run's leading batches that the reference has only before the checkpoint."""
    past = set(rank.reference.keys[: rank.start]) - set(rank.reference.keys[rank.start :])
    replayed_keys = list(takewhile(past.__contains__, rank.other.keys))
    return sum(map(len, rank.other.samples(0, len(replayed_keys))))


def _with_epoch_labels(stream: Stream, start: int) -> Iterable[tuple[int, Hashable]]:
    batches = zip(stream.labels[start:], stream.samples(start), strict=True)
    return ((label, sample) for label, batch in batches for sample in batch)


def _pooled(streams: Iterable[list[Hashable]]) -> Counter[Hashable]:
    return Counter(sample for stream in streams for sample in stream)


def _are_even(streams: Sequence[Stream], starts: Sequence[int]) -> bool:
    """True if, from their starts on, all ranks have the same number of batches in each epoch."""
    return len({tuple(stream.labels[start:]) for stream, start in zip(streams, starts, strict=True)}) == 1


def _in_order(allow: Allow, ranks: Sequence[_Rank], tally: _Tally, open_ended: bool) -> bool:
    """True if the samples keep their order, apart from the losses and repeats that are allowed.

    `open_ended` means that a step count ends the job, so the two runs may end at different samples.
    """
    if not (allow.lost or allow.repeated):
        return all(list(rank.reference.keys[rank.start :]) == list(rank.other.keys) for rank in ranks)
    if not allow.repeated:
        left_out = [_left_out(rank.got, rank.expected, open_ended) for rank in ranks]
        return None not in left_out and sum(filter(None, left_out)) <= allow.lost
    if not allow.lost:
        added = [_left_out(rank.expected, rank.got, open_ended) for rank in ranks]
        return None not in added and sum(filter(None, added)) <= allow.repeated
    max_edits = 2 * (allow.lost + allow.repeated) if open_ended else tally.lost + tally.repeated
    return sum(_edit_distance(rank.expected, rank.got, max_edits) for rank in ranks) <= max_edits


def _left_out(part: list[Hashable], whole: list[Hashable], open_ended: bool) -> int | None:
    """Counts the samples of `whole` that are skipped to match `part` in order. Returns None if it does not match.

    An open-ended `part` may go on past the end of `whole`.
    """
    matched = 0
    for sample in whole:
        if matched < len(part) and part[matched] == sample:
            matched += 1
    if matched < len(part) and not open_ended:
        return None
    skipped = Counter(whole) - Counter(part[:matched])
    if open_ended and len(set(whole)) == len(whole) and not skipped.keys().isdisjoint(part[matched:]):
        return None  # The skipped samples came after all, out of order.
    return len(whole) - matched


def _edit_distance(old: list[Hashable], new: list[Hashable], max_edits: int) -> int:
    """Returns the fewest deletions and insertions that turn `old` into `new`, by the Hunt-Szymanski algorithm.

    The result is exact only if it is at most `max_edits`.
    """
    common_prefix = first_difference(old, new)
    if common_prefix is None:
        return 0
    old, new = old[common_prefix:], new[common_prefix:]
    common_suffix = first_difference(old[::-1], new[::-1]) or 0
    old, new = old[: len(old) - common_suffix], new[: len(new) - common_suffix]

    indices_in_old: defaultdict[Hashable, list[int]] = defaultdict(list)
    for old_index, sample in enumerate(old):
        indices_in_old[sample].append(old_index)
    ends: list[int] = []  # for each length, the earliest index in `old` at which a common subsequence ends
    for new_index, sample in enumerate(new):
        matches = indices_in_old.get(sample, [])
        nearby = matches[bisect_left(matches, new_index - max_edits) : bisect_right(matches, new_index + max_edits)]
        for old_index in reversed(nearby):
            length = bisect_left(ends, old_index)
            ends[length : length + 1] = [old_index]
    return len(old) + len(new) - 2 * len(ends)


def _same_values(rank: _Rank) -> bool:
    """True if the batches have the reference's contents. Only batches that hold the same samples can be compared."""
    reference, start, other = rank.reference, rank.start, rank.other
    if list(reference.keys[start:]) == list(other.keys):
        return list(reference.digests[start:]) == list(other.digests)
    expected_keys = set(reference.keys[start:])
    known_contents = set(zip(reference.keys, reference.digests, strict=True))
    batches = zip(other.keys, other.digests, strict=True)
    return all(key not in expected_keys or (key, digest) in known_contents for key, digest in batches)
