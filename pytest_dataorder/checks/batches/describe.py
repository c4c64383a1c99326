"""Writes the lines of a failure message that say how a run differs from the uninterrupted run (the reference).

`resume.py` and `repeat.py` call it once they have found a difference. `position` is always a position in the reference,
and `at` is the matching position in the other run.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice
from math import prod

from ...records.history import Batch, Samples, Stream
from ...records.words import clipped, count, listed, some
from .samples import Row
from .symptoms import first_difference


def first_mismatch(rank: int, reference: Stream, position: int, other: Stream, at: int) -> list[str]:
    """Shows the first batch that differs: its samples if those differ, and otherwise its fields."""
    position, at = _first_unequal(reference, position, other, at)
    epoch, step = reference.locate(position)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    where = f"first at rank {rank}, epoch {epoch}, step {step}:"
    if expected is None or got is None:
        return [f"{where}  expected {_batch_text(expected)}, got {_batch_text(got)}"]
    if expected.ids != got.ids:
        return [_describe_samples(where, expected.ids or (), got.ids or ())]
    return _describe_fields(where, expected, got)


def _describe_samples(where: str, old: Samples, new: Samples) -> str:
    skipped = 0
    if some(old) == some(new):  # The few ids that are shown would be equal, so start at the first that is not.
        skipped = first_difference(old, new) or 0
    after = f"after {count(skipped, 'equal sample')}, " if skipped else ""
    return f"{where}  {after}expected samples {some(old[skipped:])}, got {some(new[skipped:])}"


def _describe_fields(where: str, expected: Batch, got: Batch) -> list[str]:
    names = differing_fields(expected, got)
    if not names:
        return [f"{where}  the same values are arranged in another structure"]
    same = [name for name in expected.fields if name not in names]
    verb = "differs" if len(names) == 1 else "differ"
    summary = f"{where}  {_field_names(names)} {verb}"
    if same:
        summary += f", and not {_field_names(same)}"
    lines = [summary]
    for name in names[:2]:
        if _field_text(expected, name) == _field_text(got, name):
            lines.append(f"  both begin {_field_text(got, name)}, and differ further on or in later digits")
        else:
            lines += [f"  expected {_field_text(expected, name)}", f"  got      {_field_text(got, name)}"]
    if same and len(names) == 1 and _may_be_metadata(expected, names[0]) and _may_be_metadata(got, names[0]):
        lines.append(f"if that field is meant to differ, as a timestamp is, leave it out with ignore={names[0]!r}")
    return lines


def _may_be_metadata(batch: Batch, name: str) -> bool:
    """True if the field has one value for the batch or for each sample, and is smaller than another field.

    Any other field may be the model's main input, and ignoring that would leave nothing to check.
    """
    if name not in batch.fields:
        return False
    largest = max((_shape(field.kind) for field in batch.fields.values()), key=prod)
    size = prod(_shape(batch.fields[name].kind))
    return size < prod(largest) and size in (1, largest[0])


def _shape(kind: str) -> list[int]:
    """Reads the shape from a field's kind, such as "int64[4, 8]". A single value has the shape [1]."""
    return [int(length) for length in re.findall(r"\d+", kind.partition("[")[2])] or [1]


def shown_values_are_equal(reference: Stream, position: int, other: Stream, at: int) -> bool:
    """True if `first_mismatch` shows a field whose first few values, the only ones recorded, are equal in both runs."""
    position, at = _first_unequal(reference, position, other, at)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    if expected is None or got is None or expected.ids != got.ids:
        return False
    return any(_field_text(expected, name) == _field_text(got, name) for name in differing_fields(expected, got)[:2])


def _first_unequal(reference: Stream, position: int, other: Stream, at: int) -> tuple[int, int]:
    """Advances both positions past equal batches. In unshuffled data, the wrong place can look right for a while."""
    while position < len(reference) and at < len(other) and reference.digests[position] == other.digests[at]:
        position += 1
        at += 1
    return position, at


def differing_fields(expected: Batch, got: Batch) -> list[str]:
    old = {name: field.digest for name, field in expected.fields.items()}
    new = {name: field.digest for name, field in got.fields.items()}
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]


def tally(references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> str | None:
    """Says how many samples were lost or came twice, over all ranks.

    Without ids it counts batches, and returns None if there is nothing to report.
    """
    with_ids = references[0].has_ids
    balance: Counter[Hashable] = Counter()
    for reference, start, other in zip(references, starts, others, strict=True):
        balance.update(other.ids() if with_ids else other.digests)
        balance.subtract(reference.ids(start) if with_ids else reference.digests[start:])
    lost = (-balance).total()
    surplus = (+balance).total()
    known = {item for reference in references for item in (reference.ids() if with_ids else reference.digests)}
    foreign = sum(times for item, times in (+balance).items() if item not in known)
    if with_ids:
        if not lost and not surplus:
            return "no sample is lost or seen twice"
        new = f", and {foreign:,} that the reference never got to" if foreign else ""
        return f"{count(lost, 'sample')} lost and {surplus - foreign:,} seen twice{new}"
    parts = {"never came": lost, "came twice": surplus - foreign, "unknown to the reference": foreign}
    return ", ".join(f"{count(number, 'batch')} {what}" for what, number in parts.items() if number) or None


def recovery(reference: Stream, start: int, position: int, other: Stream) -> str | None:
    """Says whether the epochs after the first wrong batch are right again. Returns None if no epoch follows.

    The other run resumed at `start`, and its first wrong batch is at `position`.
    """
    next_epoch = reference.locate(position)[0] + 1
    if next_epoch >= len(reference.epochs):
        return None
    equal_at_the_end = 0
    for expected, got in zip(reversed(reference.digests), reversed(other.digests), strict=False):
        if expected != got:
            break
        equal_at_the_end += 1
    for epoch, span in islice(enumerate(reference.epochs), next_epoch, None):
        if len(reference) - span.start <= equal_at_the_end:
            late = start + len(other) - len(reference)
            if late < 0:
                return f"epoch {epoch} and any after it are whole, and come {count(-late, 'batch')} early"
            return f"it recovers from epoch {epoch} on" + (f", though {count(late, 'batch')} late" if late else "")
    return "later epochs do not recover"


def _batch_at(stream: Stream, position: int) -> Batch | None:
    """Returns a batch, or None past the end. Inferred samples become its ids if they are numbers the user knows."""
    if position >= len(stream):
        return None
    batch = stream.batches[position]
    inferred = stream.inferred[position] if stream.inferred else None
    if inferred and not isinstance(inferred[0], Row):
        return batch._replace(ids=inferred)
    return batch


def _batch_text(batch: Batch | None) -> str:
    if batch is None:
        return "the end of the run"
    if batch.ids is not None:
        return f"samples {some(batch.ids)}"
    return _field_text(batch, next(iter(batch.fields))) if batch.fields else "an empty batch"


def _field_names(names: list[str]) -> str:
    noun = "fields" if len(names) > 1 else "field"
    return f"{noun} " + listed((f"`{clipped(name, 40)}`" for name in names), 3)


def _field_text(batch: Batch, name: str) -> str:
    if name not in batch.fields:
        return f"no `{name}`"
    return f"{clipped(name, 40)} = {batch.fields[name].kind} {some(batch.fields[name].head)}"
