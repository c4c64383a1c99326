"""Which of the tensors that a script's steps take are its data. Only a whole run shows that."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from ...records.history import Batch, History, Stream
from ...records.training import DataFields
from .epochs import is_complete


def settled(history: History, earlier: History | None) -> History:
    """A restart goes by the run that it continues: what it has just loaded does not look computed."""
    if not is_complete(history):
        return history
    if earlier and is_complete(earlier):
        known = [stream.facts.script.data_fields for stream in earlier.streams]
        choices = [known[rank % len(known)] for rank in range(len(history.streams))]
    else:
        choices = [_data_fields(stream) for stream in history.streams]
        if not any(_kept(batch, each) for s, each in zip(history.streams, choices, strict=True) for batch in s.batches):
            choices = [DataFields() for _ in choices]  # a model that makes all its own data
    return replace(history, streams=[_with_only(*pair) for pair in zip(history.streams, choices, strict=True)])


def _data_fields(stream: Stream) -> DataFields:
    batches, lineages = list(stream.batches), [moment.lineage for moment in stream.facts.script.moments]
    if stream.facts.script.got_a_signal:  # its last batch may lack some of its backward passes
        batches = batches[:-1] or batches
    # At the first step, a table that was drawn at the start looks like a draw of that step.
    drawn = {name for lineage in lineages[1:] for name in lineage.drawn}
    # State that a step computes is data to the first one, so it makes the operands of its line differ in number.
    first, *later = (Counter(map(_unnumbered, batch.fields)) for batch in batches)
    regular = {
        name
        for name in filter(_is_an_operand, batches[0].fields.keys() - drawn)
        if all(each[_unnumbered(name)] == first[_unnumbered(name)] for each in later)
    }
    operands = frozenset(name for name in regular if len({batch.fields[name].digest for batch in batches}) > 1)
    computed = [(name, sources - drawn) for lineage in lineages for name, sources in lineage.computed.items()]
    # A constant beside its data, such as a mask, hides nothing. A constant alone may be the table of all samples.
    irreplaceable = {name for name, sources in computed if sources and not (sources <= regular and sources & operands)}
    return DataFields(operands, frozenset(name for name, _ in computed) - irreplaceable)


def _with_only(stream: Stream, data: DataFields) -> Stream:
    batches = []
    for batch in stream.batches:
        fields = {name: batch.fields[name] for name in _kept(batch, data)}
        gone = batch.fields.keys() - fields.keys()
        batches.append(
            Batch(batch.ids, fields, {view: it for view, it in batch.views.items() if view.field not in gone})
        )
    digests = [_digest(batch, list(batch.fields)) for batch in batches]
    # Right inputs with other labels are the right samples with other contents.
    keys = [_digest(it, [name for name in it.fields if not _is_an_operand(name)] or list(it.fields)) for it in batches]
    facts = replace(stream.facts, script=replace(stream.facts.script, data_fields=data))
    return replace(stream, digests=digests, keys=stream.keys if stream.has_ids else keys, batches=batches, facts=facts)


def _kept(batch: Batch, data: DataFields) -> list[str]:
    return [
        name for name in batch.fields if (name in data.operands if _is_an_operand(name) else name not in data.state)
    ]


def _digest(batch: Batch, names: list[str]) -> int:
    return hash(frozenset((name, batch.fields[name].digest) for name in names))


def _is_an_operand(name: str) -> bool:
    return "@" in name and not name.endswith("]")


def _unnumbered(name: str) -> str:
    return re.sub(r"_\d+$", "", name)
