"""A script does not say what its epochs are, nor which of its backward passes take new data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import TypeVar

from ...records.history import History, Samples, Source, Stream
from ...records.training import Fetch
from ..samples import column
from ..thresholds import DISTINCT_IN_AN_EPOCH, FEWEST_SAMPLES, SHARED_BY_EPOCHS

T = TypeVar("T")


def named(history: History, *, resumed: bool) -> History:
    """An epoch is a pass through the training loader, or else the stretch after which the samples come again."""
    streams = history.streams
    if not is_complete(history):
        return history
    labels = [_by_loader(stream) for stream in streams]
    first = labels[0] or _by_samples(streams, resumed)
    is_whole = streams[0].facts.script.ended_a_pass if labels[0] else len(set(first)) > 1
    # Where rank 0 reads for all, the others have no loader of their own.
    filled = [own or (first + first[-1:] * len(s))[: len(s)] for own, s in zip(labels, streams, strict=True)]
    return replace(history, streams=[_labelled(*each, is_whole) for each in zip(streams, filled, strict=True)])


def unnamed(history: History) -> History:
    """Without the epochs that were only inferred."""
    if not history.is_script:
        return history
    return replace(history, streams=[replace(stream, labels=[0] * len(stream)) for stream in history.streams])


def ending_like(resumed: History, reference: History) -> History:
    """A restart's epochs under the reference's numbers, given that both end with the same one."""
    if not resumed.is_script:  # it names its epochs itself
        return resumed
    last = reference.streams[0].labels[-1]
    streams = [replace(s, labels=[label + last - s.labels[-1] for label in s.labels]) for s in resumed.streams]
    return replace(resumed, streams=streams)


def with_new_data(history: History) -> History:
    """Without the backward passes that go over a batch again, or have only noise, as a GAN's generator does."""
    if not is_complete(history):
        return history
    return replace(history, streams=[_only(stream, _positions_of_data(stream)) for stream in history.streams])


def is_complete(history: History) -> bool:
    """A rank that died leaves its batches, and not what else it knew of them."""
    return all(len(stream.facts.script.moments) == len(stream) > 0 for stream in history.streams)


def _labelled(stream: Stream, labels: list[int], is_whole: bool) -> Stream:
    step_bound = not is_whole or (stream.facts.script.was_cut and not stream.facts.script.ended_a_pass)
    return replace(stream, labels=labels, facts=replace(stream.facts, step_bound=step_bound))


def _fetches(stream: Stream) -> list[Fetch | None]:
    return [moment.fetch for moment in stream.facts.script.moments]


def _by_loader(stream: Stream) -> list[int] | None:
    fetches = _fetches(stream)
    known = [fetch for fetch in fetches if fetch]
    if len({fetch.dataset for fetch in known}) != 1:  # a loader for each shard makes no epochs
        return None
    sizes = [len({fetch.number for fetch in same}) for _, same in groupby(known, lambda fetch: fetch.epoch)]
    is_cycled = any(b.number < a.number for a, b in pairwise(known) if a.epoch == b.epoch)  # by itertools.cycle
    if is_cycled or 1 in sizes[1:-1] or len(sizes) > len({fetch.epoch for fetch in known}):
        return None
    labels, epoch, current = [], 0, known[0].epoch
    for fetch in fetches:
        if fetch and fetch.epoch != current:
            epoch, current = epoch + 1, fetch.epoch
        labels.append(epoch)
    return labels


def _by_samples(streams: Sequence[Stream], resumed: bool) -> list[int]:
    """A restart begins inside an epoch, so its epochs are counted from its end."""
    data = with_new_data(History(streams)).streams
    views = [view for view in data[0].views if view.source not in (Source.PIECES, Source.INDICES)]
    step = -1 if resumed else 1
    choices = [[list(stream.samples()) for stream in data]] if all(stream.has_ids for stream in data) else []
    choices += [[list(column(stream, view)) for stream in data if view in stream.views] for view in views]
    period = max((_period([rank[::step] for rank in ranks]) for ranks in choices), default=0)
    if not period:
        return [0] * len(streams[0])
    positions = _positions_of_data(streams[0])
    later = set(positions[len(data[0]) % period :: period]) - {0} if resumed else set(positions[period::period])
    return list(accumulate(int(position in later) for position in range(len(streams[0]))))


def _period(ranks: list[list[Samples]]) -> int:
    """The longest stretch in which no rank ever repeats itself, if each such stretch holds much the same samples."""
    steps, longest = min(map(len, ranks)), min(map(_fresh_steps, ranks))
    for period in range(min(longest, steps - 1), max(1, longest // 2), -1):
        epochs = [[rank[start : start + period] for rank in ranks] for start in range(0, steps, period)]
        if all(_fresh_steps(share) == len(share) for epoch in epochs for share in epoch):
            first, *later = ({sample for share in epoch for batch in share for sample in batch} for epoch in epochs)
            if (
                len(first) >= FEWEST_SAMPLES
                and _hardly_repeat(epochs)
                and all(len(first & each) >= SHARED_BY_EPOCHS * len(each) for each in later)
            ):
                return period
    return 0


def _hardly_repeat(epochs: list[list[list[Samples]]]) -> bool:
    """Unlike draws with replacement."""
    shares = [[sample for batch in share for sample in batch] for epoch in epochs for share in epoch]
    return sum(len(set(share)) for share in shares) >= DISTINCT_IN_AN_EPOCH * sum(map(len, shares))


def _fresh_steps(batches: list[Samples]) -> int:
    """A batch may have a repeat or two for padding, but is mostly new."""
    seen: set[Hashable] = set()
    for step, batch in enumerate(batches):
        size = len(seen)
        seen.update(batch)
        if len(seen) - size <= len(batch) / 2:
            return step
    return len(batches)


def _positions_of_data(stream: Stream) -> list[int]:
    fetches = _fetches(stream)
    if not any(fetches):
        kinds = [frozenset(batch.fields) for batch in stream.batches]
        richest = max(kinds, key=len)
        return [
            at
            for at, kind in enumerate(kinds)
            if kind == richest and (not at or stream.digests[at - 1] != stream.digests[at])
        ]
    return [at for at, fetch in enumerate(fetches) if fetch and _is_new(fetches, stream.digests, at)]


def _is_new(fetches: Sequence[Fetch | None], digests: Sequence[int], at: int) -> bool:
    """The slices of one loader's batch each count, once."""
    fetch = fetches[at]
    assert fetch is not None
    for before in range(at - 1, -1, -1):
        if other := fetches[before]:
            if (other.epoch, other.number) != (fetch.epoch, fetch.number):
                break
            if fetch.whole or digests[before] == digests[at]:
                return False
    return True


def _only(stream: Stream, positions: list[int]) -> Stream:
    if len(positions) == len(stream):
        return stream

    def kept(items: Sequence[T]) -> list[T]:
        return [items[at] for at in positions]

    facts = replace(stream.facts, script=replace(stream.facts.script, moments=kept(stream.facts.script.moments)))
    return Stream(kept(stream.labels), kept(stream.digests), kept(stream.keys), kept(list(stream.batches)), (), facts)
