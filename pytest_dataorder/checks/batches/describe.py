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
from ...records.results import Loss
from ...records.words import clipped, count, listed, some
from .samples import Row
from .symptoms import first_difference

_VALUES_BEFORE = 2  # so many equal values are shown before the first that differs


def first_mismatch(rank: int, reference: Stream, position: int, other: Stream, at: int) -> tuple[str, ...]:
    """Says where the first wrong batch is. Then it shows that batch's samples if they differ, or else one field."""
    position, at = _first_unequal(reference, position, other, at)
    epoch, step = reference.locate(position)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    where = f"the first wrong batch is at step {step} of epoch {epoch}, on rank {rank}"
    if expected is None or got is None:
        return f"{where}:", *side_by_side(_batch_text(expected), _batch_text(got))
    if expected.ids != got.ids:
        return _describe_samples(where, expected.ids or (), got.ids or ())
    return _describe_fields(where, expected, got)


def side_by_side(expected: str, got: str) -> tuple[str, str]:
    return f"  expected  {expected}", f"  got       {got}"


def around(values: Sequence[object], index: int, most: int = 8) -> str:
    """Shows a few values, from just before `index` on."""
    start = max(0, index - _VALUES_BEFORE) if index >= most - _VALUES_BEFORE else 0
    shown = some(values[start : start + most + 1], most)
    return f"[..., {shown[1:]}" if start else shown


def _describe_samples(where: str, old: Samples, new: Samples) -> tuple[str, ...]:
    index = first_difference(old, new) or 0
    equal = f". Its first {count(index, 'sample')} {'is' if index == 1 else 'are'} right" if index else ""
    return f"{where}{equal}:", *side_by_side(f"samples {around(old, index)}", f"samples {around(new, index)}")


def _describe_fields(where: str, expected: Batch, got: Batch) -> tuple[str, ...]:
    names = differing_fields(expected, got)
    if not names:
        return (f"{where}. It has the same values in another structure",)
    same = [name for name in expected.fields if name not in names]
    summary = f"{where}. It differs in {_field_names(names)}"
    if same:
        summary += f", and not in {_field_names(same)}"
    name = field_to_show(expected, got)
    if _field_text(expected, name) == _field_text(got, name):
        return (summary,)  # a history has only the first few values; the search for causes gets the others
    return f"{summary}:", *side_by_side(_field_text(expected, name), _field_text(got, name))


def field_to_show(expected: Batch, got: Batch) -> str:
    """Picks one of the fields that differ, if possible one whose first few values show it."""
    names = differing_fields(expected, got)
    return next((name for name in names if _field_text(expected, name) != _field_text(got, name)), names[0])


def about_ignoring(reference: Stream, position: int, other: Stream, at: int) -> list[str]:
    """Suggests `ignore=` if the first wrong batch differs in just one small field."""
    position, at = _first_unequal(reference, position, other, at)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    if expected is None or got is None or expected.ids != got.ids:
        return []
    names = differing_fields(expected, got)
    if len(names) == 1 and _may_be_metadata(expected, names[0]) and _may_be_metadata(got, names[0]):
        return [f"if that field is meant to differ, as a timestamp is, leave it out with ignore={names[0]!r}"]
    return []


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
    """True if the fields that differ all begin with equal values, which are the only ones that a history has."""
    position, at = _first_unequal(reference, position, other, at)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    if expected is None or got is None or expected.ids != got.ids:
        return False
    names = differing_fields(expected, got)
    return bool(names) and all(_field_text(expected, name) == _field_text(got, name) for name in names)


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


def tally(references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> tuple[Loss, str | None]:
    """Counts the samples that were skipped or came twice, over all ranks, and says so in words.

    Without ids it counts batches. A batch that the reference lacks may hold any samples, so then nothing is counted.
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
    if foreign and not with_ids:
        return Loss(0, 0, "batch"), f"the uninterrupted run has no batch like {foreign:,} of these"
    loss = Loss(lost, surplus - foreign, "sample" if with_ids else "batch")
    text = loss.in_words()
    if foreign:
        text += f". The uninterrupted run never gets to {count(foreign, 'other sample')} that came"
    return loss, text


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
                return f"from epoch {epoch} on, the right batches come {count(-late, 'step')} too early"
            if late > 0:
                return f"from epoch {epoch} on, the right batches come {count(late, 'step')} too late"
            return f"the data is right again from epoch {epoch} on"
    return "the later epochs are wrong too"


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
    return f"the {noun} " + listed((f"`{clipped(name, 40)}`" for name in names), 3)


def _field_text(batch: Batch, name: str) -> str:
    if name not in batch.fields:
        return f"no `{name}`"
    return f"{clipped(name, 40)} = {batch.fields[name].kind} {some(batch.fields[name].head)}"
