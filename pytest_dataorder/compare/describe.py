"""Says what differs between a stream and its reference."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice

from ..records.history import Batch, Stream
from ..records.words import clipped, count, listed, some
from .samples import Row
from .symptoms import first_difference


def first_mismatch(rank: int, reference: Stream, position: int, other: Stream, at: int) -> list[str]:
    position, at = _first_unequal(reference, position, other, at)
    epoch, step = reference.locate(position)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    where = f"first at rank {rank}, epoch {epoch}, step {step}:"
    if expected is None or got is None:
        return [f"{where}  expected {_batch(expected)}, got {_batch(got)}"]
    if expected.ids != got.ids:
        old, new = expected.ids or (), got.ids or ()
        skipped = (first_difference(old, new) or 0) if some(old) == some(new) else 0
        after = f"after {count(skipped, 'equal sample')}, " if skipped else ""
        return [f"{where}  {after}expected samples {some(old[skipped:])}, got {some(new[skipped:])}"]
    names = differing_fields(expected, got)
    if not names:
        return [f"{where}  the same values are arranged in another structure"]
    same = [name for name in expected.fields if name not in names]
    verdict = f"{_fields(names)} differ{'s' * (len(names) == 1)}"
    lines = [f"{where}  {verdict}" + (f", and not {_fields(same)}" if same else "")]
    for name in names[:2]:
        if _field(expected, name) == _field(got, name):
            lines.append(f"  both begin {_field(got, name)}, and differ further on or in later digits")
        else:
            lines += [f"  expected {_field(expected, name)}", f"  got      {_field(got, name)}"]
    if same and len(names) == 1 and names[0] in expected.fields.keys() & got.fields.keys():
        lines.append(f"if that field is meant to differ, as a timestamp is, leave it out with ignore={names[0]!r}")
    return lines


def begin_alike(reference: Stream, position: int, other: Stream, at: int) -> bool:
    """Whether `first_mismatch` has a field to show whose recorded values, the first few, are equal."""
    position, at = _first_unequal(reference, position, other, at)
    expected, got = _batch_at(reference, position), _batch_at(other, at)
    if expected is None or got is None or expected.ids != got.ids:
        return False
    return any(_field(expected, name) == _field(got, name) for name in differing_fields(expected, got)[:2])


def _first_unequal(reference: Stream, position: int, other: Stream, at: int) -> tuple[int, int]:
    """In data that is not shuffled, a stream that is in the wrong place can look right for a while."""
    while position < len(reference) and at < len(other) and reference.digests[position] == other.digests[at]:
        position, at = position + 1, at + 1
    return position, at


def differing_fields(expected: Batch, got: Batch) -> list[str]:
    digests = [{name: field.digest for name, field in batch.fields.items()} for batch in (expected, got)]
    return [name for name in {**expected.fields, **got.fields} if digests[0].get(name) != digests[1].get(name)]


def tally(references: Sequence[Stream], starts: Sequence[int], others: Sequence[Stream]) -> str | None:
    """What was lost or came twice, over all ranks."""
    with_ids = references[0].has_ids
    balance: Counter[Hashable] = Counter()
    for reference, cut, other in zip(references, starts, others, strict=True):
        balance.update(other.ids() if with_ids else other.digests)
        balance.subtract(reference.ids(cut) if with_ids else reference.digests[cut:])
    lost, surplus = (-balance).total(), (+balance).total()
    if with_ids:
        if not lost and not surplus:
            return "no sample is lost or seen twice"
        return f"{count(lost, 'sample')} lost and {surplus:,} seen twice"
    known = {digest for reference in references for digest in reference.digests}
    foreign = sum(times for digest, times in (+balance).items() if digest not in known)
    parts = {"never came": lost, "came twice": surplus - foreign, "unknown to the reference": foreign}
    return ", ".join(f"{count(number, 'batch')} {what}" for what, number in parts.items() if number) or None


def recovery(reference: Stream, start: int, position: int, other: Stream) -> str | None:
    """Whether the epochs after the first wrong batch are right again. None if there are none."""
    first = reference.locate(position)[0] + 1
    if first >= len(reference.epochs):
        return None
    right = 0
    for expected, got in zip(reversed(reference.digests), reversed(other.digests), strict=False):
        if expected != got:
            break
        right += 1
    for epoch, span in islice(enumerate(reference.epochs), first, None):
        if len(reference) - span.start <= right:
            if (late := start + len(other) - len(reference)) < 0:
                return f"epoch {epoch} and any after it are whole, and come {count(-late, 'batch')} early"
            return f"it recovers from epoch {epoch} on" + (f", though {count(late, 'batch')} late" if late else "")
    return "later epochs do not recover"


def _batch_at(stream: Stream, position: int) -> Batch | None:
    """With inferred samples as its ids, if they are numbers that the user would know."""
    if position >= len(stream):
        return None
    batch, inferred = stream.batches[position], stream.inferred[position] if stream.inferred else None
    return batch._replace(ids=inferred) if inferred and not isinstance(inferred[0], Row) else batch


def _batch(batch: Batch | None) -> str:
    if batch is None:
        return "the end of the run"
    if batch.ids is not None:
        return f"samples {some(batch.ids)}"
    return _field(batch, next(iter(batch.fields))) if batch.fields else "an empty batch"


def _fields(names: list[str]) -> str:
    return f"field{'s' * (len(names) > 1)} " + listed((f"`{clipped(name, 40)}`" for name in names), 3)


def _field(batch: Batch, name: str) -> str:
    if name not in batch.fields:
        return f"no `{name}`"
    return f"{clipped(name, 40)} = {batch.fields[name].kind} {some(batch.fields[name].head)}"
