"""Decides which of the tensors that a script's steps take are its data. Only a whole run shows that.

A recorded field is either an input of a module, or an operand: a tensor that meets the model's results outside a
module, as labels do. Some fields turn out to be constants, random numbers or model state. `engine/execute.py` calls
`with_only_data_fields` to drop those before any check sees the run.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import overload

from ..checks.batches.epochs import is_complete
from ..records.history import Batch, History, Stream
from ..records.training import DataFields


def with_only_data_fields(history: History, earlier: History | None) -> History:
    """Returns the history with only the fields that are data.

    A restart takes the choice of fields from `earlier`, the run that it continues, because state that it has just
    loaded does not look computed.
    """
    if not is_complete(history):
        return history
    if earlier and is_complete(earlier):
        known = [stream.facts.script.data_fields for stream in earlier.streams]
        choices = [known[rank % len(known)] for rank in range(len(history.streams))]
    else:
        choices = [_data_fields(stream) for stream in history.streams]
        if not any(_has_data(stream, data) for stream, data in zip(history.streams, choices, strict=True)):
            choices = [DataFields() for _ in choices]  # the model makes all its own data, so its inputs are kept
    streams = [_with_only(stream, data) for stream, data in zip(history.streams, choices, strict=True)]
    return replace(history, streams=streams)


def _has_data(stream: Stream, data: DataFields) -> bool:
    return any(_kept(batch, data) for batch in stream.batches)


def _data_fields(stream: Stream) -> DataFields:
    """Decides which operands are data, and which inputs are state that the model computed."""
    batches = stream.batches
    lineages = [moment.lineage for moment in stream.facts.script.moments]
    if stream.facts.script.got_a_signal:  # its last batch may lack some of its backward passes
        batches = batches[:-1] or batches
    # The first step is skipped, because there a random table made at startup looks like that step's random numbers.
    random = {name for lineage in lineages[1:] for name in lineage.drawn}
    regular = _regular_operands(batches, random)
    operands = frozenset(name for name in regular if _varies(name, batches))
    computed = set()
    irreplaceable = set()  # computed inputs whose data the operands do not show
    for lineage in lineages:
        for name, all_sources in lineage.computed.items():
            computed.add(name)
            sources = all_sources - random
            # A constant beside the data, such as a mask, hides nothing. One alone may be the table of all samples.
            if sources and not (sources <= regular and sources & operands):
                irreplaceable.add(name)
    return DataFields(operands, frozenset(computed) - irreplaceable)


def _regular_operands(batches: Sequence[Batch], random: set[str]) -> set[str]:
    """Returns the first batch's operands that are not random, and whose source line has as many in every batch.

    State that a step computes looks like data in the first step only, so the number of operands on its line varies.
    """
    first = Counter(map(_unnumbered, batches[0].fields))
    regular = set(filter(_is_an_operand, batches[0].fields.keys() - random))
    for names in {tuple(batch.fields) for batch in batches}:
        counts = Counter(map(_unnumbered, names))
        regular = {name for name in regular if counts[_unnumbered(name)] == first[_unnumbered(name)]}
    return regular


def _varies(name: str, batches: Sequence[Batch]) -> bool:
    first = batches[0].fields[name].digest
    return any(batch.fields[name].digest != first for batch in batches)


def _with_only(stream: Stream, data: DataFields) -> Stream:
    """Returns the stream with only its data fields, and with digests and keys computed from those."""
    batches = _DataOnly(stream.batches, data)
    digests, keys = [], []
    for batch in batches:
        digests.append(_digest(batch, list(batch.fields)))
        keys.append(_key(batch))
    facts = replace(stream.facts, script=replace(stream.facts.script, data_fields=data))
    return replace(stream, digests=digests, keys=stream.keys if stream.has_ids else keys, batches=batches, facts=facts)


class _DataOnly(Sequence[Batch]):
    """Shows batches with only their data fields. They stay on disk, since a long run's would fill the memory."""

    def __init__(self, batches: Sequence[Batch], data: DataFields) -> None:
        self._batches = batches
        self._data = data

    def __len__(self) -> int:
        return len(self._batches)

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Batch]: ...
    def __getitem__(self, index: int | slice) -> Batch | Sequence[Batch]:
        if isinstance(index, slice):
            return _DataOnly(self._batches[index], self._data)
        return self._reduced(self._batches[index])

    def __iter__(self) -> Iterator[Batch]:
        return map(self._reduced, self._batches)

    def _reduced(self, batch: Batch) -> Batch:
        fields = {name: batch.fields[name] for name in _kept(batch, self._data)}
        gone = batch.fields.keys() - fields.keys()
        views = {view: samples for view, samples in batch.views.items() if view.field not in gone}
        return Batch(batch.ids, fields, views)


def _key(batch: Batch) -> int:
    """Identifies a batch by its inputs, so that other labels count as the right samples with other contents."""
    inputs = [name for name in batch.fields if not _is_an_operand(name)]
    return _digest(batch, inputs or list(batch.fields))


def _kept(batch: Batch, data: DataFields) -> list[str]:
    """Returns the names of the batch's fields that are data."""
    names = []
    for name in batch.fields:
        is_data = name in data.operands if _is_an_operand(name) else name not in data.state
        if is_data:
            names.append(name)
    return names


def _digest(batch: Batch, names: list[str]) -> int:
    return hash(frozenset((name, batch.fields[name].digest) for name in names))


def _is_an_operand(name: str) -> bool:
    """True for a name such as `target@train.py:80`, and False for the name of a module's input."""
    return "@" in name and not name.endswith("]")


def _unnumbered(name: str) -> str:
    """Strips the suffix, such as `_2`, that tells apart fields of the same name."""
    return re.sub(r"_\d+$", "", name)
