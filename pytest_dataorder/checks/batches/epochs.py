"""Infers a script's epochs, and which of its backward passes take new data. A script declares neither.

`engine/execute.py` passes each run of a script through `with_inferred_epochs`, so that the checks find epochs in it as
in any other job.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import TypeVar

from ...records.history import INDICES, History, Samples, Source, Stream
from ...records.training import Fetch
from ..thresholds import DISTINCT_IN_AN_EPOCH, FEWEST_SAMPLES, SHARED_BY_EPOCHS
from .samples import column

T = TypeVar("T")


def with_inferred_epochs(history: History, *, resumed: bool) -> History:
    """Returns the history with an epoch label on each batch.

    An epoch is a pass through the training loader. If there is no loader, or the job cuts its epochs from an endless
    iterator, it is the stretch after which the samples come again.
    """
    streams = history.streams
    if not is_complete(history):
        return history
    loader_labels = [_by_loader(stream) for stream in streams]
    rank0_labels = loader_labels[0] or _by_samples(streams, resumed)
    is_whole = streams[0].facts.script.ended_a_pass if loader_labels[0] else len(set(rank0_labels)) > 1
    if loader_labels[0] and not is_whole and _outlasts_the_dataset(streams, rank0_labels):
        by_indices = _by_samples(streams, resumed, only_indices=True)
        if any(by_indices):
            rank0_labels = by_indices
            loader_labels = [None] * len(streams)
    labelled = []
    for stream, labels in zip(streams, loader_labels, strict=True):
        if not labels:
            # Where rank 0 reads for all, the others have no loader. They get its labels, padded or cut to length.
            padded = rank0_labels + rank0_labels[-1:] * len(stream)
            labels = padded[: len(stream)]
        labelled.append(_labelled(stream, labels, is_whole))
    return replace(history, streams=labelled)


def without_inferred_epochs(history: History) -> History:
    """Returns a script's history as one epoch, without the inferred labels. Other histories are unchanged."""
    if not history.is_script:
        return history
    return replace(history, streams=[replace(stream, labels=[0] * len(stream)) for stream in history.streams])


def ending_like(resumed: History, reference: History) -> History:
    """Renumbers a restart's epochs so that its last has the same number as the last of the uninterrupted run."""
    if not resumed.is_script:  # other jobs number their epochs themselves
        return resumed
    last = reference.streams[0].labels[-1]
    streams = []
    for stream in resumed.streams:
        labels = [label + last - stream.labels[-1] for label in stream.labels]
        streams.append(replace(stream, labels=labels))
    return replace(resumed, streams=streams)


def with_new_data(history: History) -> History:
    """Drops the backward passes that go over a batch again, or that take only noise, as a GAN's generator does."""
    if not is_complete(history):
        return history
    return replace(history, streams=[_only(stream, _positions_of_data(stream)) for stream in history.streams])


def is_complete(history: History) -> bool:
    """True if every rank has batches, and a `StepRecord` for each. A rank that died leaves only its batches."""
    return all(len(stream.facts.script.moments) == len(stream) > 0 for stream in history.streams)


def _labelled(stream: Stream, labels: list[int], is_whole: bool) -> Stream:
    """Sets the stream's epoch labels, and marks it as `step_bound` if its last epoch may be incomplete."""
    step_bound = not is_whole or (stream.facts.script.was_cut and not stream.facts.script.ended_a_pass)
    return replace(stream, labels=labels, facts=replace(stream.facts, step_bound=step_bound))


def _fetches(stream: Stream) -> list[Fetch | None]:
    return [moment.fetch for moment in stream.facts.script.moments]


def _by_loader(stream: Stream) -> list[int] | None:
    """Labels each batch with its pass through the DataLoader. Returns None if those passes are not epochs."""
    fetches = _fetches(stream)
    known = [fetch for fetch in fetches if fetch]
    if len({fetch.dataset for fetch in known}) != 1:  # with a loader for each shard, a pass is not an epoch
        return None
    sizes = []
    for _, loader_pass in groupby(known, lambda fetch: fetch.epoch):
        sizes.append(len({fetch.number for fetch in loader_pass}))
    # itertools.cycle replays the batches of one pass, so their numbers go back.
    is_cycled = any(after.number < before.number for before, after in pairwise(known) if before.epoch == after.epoch)
    is_interleaved = len(sizes) > len({fetch.epoch for fetch in known})
    if is_cycled or 1 in sizes[1:-1] or is_interleaved:
        return None
    labels = []
    epoch = 0
    current_pass = known[0].epoch
    for fetch in fetches:
        if fetch and fetch.epoch != current_pass:
            epoch += 1
            current_pass = fetch.epoch
        labels.append(epoch)
    return labels


def _outlasts_the_dataset(streams: Sequence[Stream], labels: Sequence[int]) -> bool:
    """True if the ranks ask for over a batch more indices in one pass than the dataset has."""
    asked = Counter[int]()
    largest_batch = 0
    for label, indices in zip(labels, column(streams[0], INDICES), strict=False):
        asked[label] += len(indices)
        largest_batch = max(largest_batch, len(indices))
    return (max(asked.values(), default=0) - largest_batch) * len(streams) > (streams[0].facts.dataset_size or 0)


def _by_samples(streams: Sequence[Stream], resumed: bool, *, only_indices: bool = False) -> list[int]:
    """Labels rank 0's batches by the period after which the samples come again. Without one, all are epoch 0.

    A restart begins inside an epoch, so its epochs are counted from its end.
    """
    data = with_new_data(History(streams)).streams
    views = [view for view in data[0].views if view.source not in (Source.TOKENS, Source.INDICES)]
    if only_indices:
        views = [INDICES] if INDICES in data[0].views else []
    direction = -1 if resumed else 1
    choices = []  # the batches of each rank, for each way to identify samples
    if all(stream.has_ids for stream in data):
        choices.append([list(stream.samples()) for stream in data])
    for view in views:
        choices.append([list(column(stream, view)) for stream in data if view in stream.views])
    period = 0
    for ranks in choices:
        period = max(period, _period([batches[::direction] for batches in ranks]))
    if not period:
        return [0] * len(streams[0])
    positions = _positions_of_data(streams[0])
    first_start = len(data[0]) % period if resumed else period
    epoch_starts = set(positions[first_start::period]) - {0}
    return list(accumulate(int(position in epoch_starts) for position in range(len(streams[0]))))


def lap_length(ranks: Sequence[Sequence[Hashable]]) -> int:
    """Returns after how many of its samples each rank has finished an epoch, or 0 if none shows."""
    return _period([[(sample,) for sample in samples] for samples in ranks])


def _period(ranks: list[list[Samples]]) -> int:
    """Returns the length of an epoch in batches, or 0 if none shows.

    That is the stretch in which the ranks together see every sample, if the next stretch has them all too. If samples
    are dropped, it is the longest in which no rank repeats itself, provided that all hold much the same samples.
    """
    steps = min(map(len, ranks))

    def stretches(period: int) -> list[list[list[Samples]]]:
        return [[batches[start : start + period] for batches in ranks] for start in range(0, steps, period)]

    distinct = _distinct_by_step(ranks)
    covering = distinct.index(distinct[-1])
    if 1 < covering <= steps // 2:
        epochs = stretches(covering)
        if _distinct_samples(epochs[0]) == _distinct_samples(epochs[1]) and _look_like_epochs(epochs):
            return covering
    longest = min(map(_batches_before_a_repeat, ranks))
    total = list(accumulate((sum(map(len, batches)) for batches in zip(*ranks, strict=False)), initial=0))
    for period in range(min(longest, steps - 1), max(1, longest // 2), -1):
        # The second stretch rules out most lengths quickly: it has too many new samples, or soon repeats one.
        stop = min(2 * period, steps)
        if distinct[stop] - distinct[period] > (1 - SHARED_BY_EPOCHS) * (total[stop] - total[period]):
            continue
        second = map(ranks[0].__getitem__, range(period, stop))
        if _batches_before_a_repeat(second) == stop - period and _look_like_epochs(stretches(period)):
            return period
    return 0


def _distinct_by_step(ranks: list[list[Samples]]) -> list[int]:
    """Counts the distinct samples of all ranks before each step, and after the last."""
    seen: set[Hashable] = set()
    distinct = [0]
    for batches in zip(*ranks, strict=False):
        seen.update(*batches)
        distinct.append(len(seen))
    return distinct


def _look_like_epochs(epochs: list[list[list[Samples]]]) -> bool:
    """True if no rank repeats itself within a stretch, and the later stretches have much the samples of the first."""
    if not all(_batches_before_a_repeat(share) == len(share) for epoch in epochs for share in epoch):
        return False
    first, *later = map(_distinct_samples, epochs)
    return (
        len(first) >= FEWEST_SAMPLES
        and _hardly_repeat(epochs)
        and all(len(first & samples) >= SHARED_BY_EPOCHS * len(samples) for samples in later)
    )


def _distinct_samples(epoch: list[list[Samples]]) -> set[Hashable]:
    return {sample for share in epoch for batch in share for sample in batch}


def _hardly_repeat(epochs: list[list[list[Samples]]]) -> bool:
    """True if nearly all of a rank's samples in an epoch are distinct, unlike in sampling with replacement."""
    distinct = total = 0
    for epoch in epochs:
        for share in epoch:
            samples = [sample for batch in share for sample in batch]
            distinct += len(set(samples))
            total += len(samples)
    return distinct >= DISTINCT_IN_AN_EPOCH * total


def _batches_before_a_repeat(batches: Iterable[Samples]) -> int:
    """Counts the leading batches whose samples are mostly new. A batch may repeat a few samples as padding."""
    seen: set[Hashable] = set()
    fresh = 0
    for batch in batches:
        size = len(seen)
        seen.update(batch)
        if len(seen) - size <= len(batch) / 2:
            break
        fresh += 1
    return fresh


def _positions_of_data(stream: Stream) -> list[int]:
    """Returns the positions of the backward passes that take new data.

    Without a DataLoader, those are the passes that have the fullest set of fields and differ from the pass before.
    """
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
    """True unless an earlier backward pass took the same data from this loader batch. Each slice counts once."""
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
    """Returns the stream with only the batches at these positions."""
    if len(positions) == len(stream):
        return stream

    def kept(items: Sequence[T]) -> list[T]:
        return [items[at] for at in positions]

    facts = replace(stream.facts, script=replace(stream.facts.script, moments=kept(stream.facts.script.moments)))
    return Stream(kept(stream.labels), kept(stream.digests), kept(stream.keys), kept(list(stream.batches)), (), facts)
