"""A resumed run must give the rest of the reference, on every rank."""

from collections.abc import Sequence

from ..model.history import Cut, History, Stream
from ..model.options import Allow
from ..model.plan import Plan
from ..model.results import Result, Trace, failed, inconclusive, passed
from ..model.words import ranks_among
from . import allowance, describe, samples
from .sanity import of_fault
from .symptoms import classify, first_difference
from .traces import trace

_MOST_TRACES = 4


def continues(
    reference: History, starts: Sequence[int], resumed: History, allow: Allow, when: str, beyond: History | None = None
) -> Result:
    if fault := resumed.fault:
        return of_fault(fault, resumed, when, starts[fault.rank], reference.streams[fault.rank])
    hit = differing_ranks(reference, starts, resumed)
    if not hit:
        return passed()
    identified, remarks = samples.identified(reference, resumed, *filter(None, [beyond])), []
    if identified:
        reference, resumed, beyond = identified[0], identified[1], identified[2] if beyond else None
    if allow != Allow():
        if not identified:
            remarks.append(f"allow= cannot be applied, since {samples.NOT_TOLD_APART}")
        elif (use := allowance.measure(allow, reference.streams, starts, resumed.streams)).within:
            return passed(use.text).with_notes(f"a resume was {use.text}")
        elif use.verdict == "unsure":
            return inconclusive(f"{when}, {use.text}")
        else:
            remarks.append(use.text)

    rank = next(iter(hit))
    expected, cut, got = reference.streams[rank], starts[rank], resumed.streams[rank]
    departure = classify(expected, cut, got, beyond.streams[rank] if beyond else None)
    assert departure is not None
    position = cut + departure.at
    epoch, step = expected.locate(position)
    is_counted = departure.name == "values" or any(" repeated, where allow=" in remark for remark in remarks)
    lost = None if is_counted else describe.tally(reference.streams, starts, resumed.streams)
    if extent := "; ".join(filter(None, [lost, describe.recovery(expected, cut, position, got)])):
        remarks.insert(0, extent)
    verb, _, rest = departure.phrase.partition(" ")
    phrase = departure.phrase if len(hit) > 1 else f"{verb}{'es' if verb == 'go' else 's'} {rest}"
    return failed(
        departure.name,
        f"{when}, {ranks_among(sorted(hit), len(starts))} {phrase}",
        *describe.first_mismatch(rank, expected, position, got, departure.at),
        *remarks,
        rank=rank,
        epoch=epoch,
        step=step,
        traces=traces(reference, starts, resumed, list(hit)),
        is_blind=not identified,
    )


def when(plan: Plan, cut: Cut, verb: str = "resuming") -> str:
    return f"after {verb} {'again ' * (plan.resumes > 1)}{cut}"


def differing_ranks(reference: History, starts: Sequence[int], other: History) -> dict[int, int]:
    """Each rank that differs, with its first wrong batch. The earliest comes first."""
    found = {
        rank: first_difference(expected.digests[cut:], got.digests)
        for rank, (expected, cut, got) in enumerate(zip(reference.streams, starts, other.streams, strict=True))
    }
    return dict(sorted(((rank, at) for rank, at in found.items() if at is not None), key=lambda pair: pair[1]))


def traces(reference: History, starts: Sequence[int] | None, other: History, hit: list[int]) -> tuple[Trace, ...]:
    """The first few ranks that are hit, and then others for contrast."""
    shown = list(dict.fromkeys([*hit, *range(len(other.streams))]))[:_MOST_TRACES]
    return tuple(
        trace(rank, reference.streams[rank], starts[rank] if starts else None, other.streams[rank])
        for rank in sorted(shown)
    )


def spliced(reference: History, starts: Sequence[int], resumed: History) -> History:
    """What the job as a whole saw. After an inexact resume, the next one has to continue this."""
    if not differing_ranks(reference, starts, resumed):
        return reference
    streams = []
    for before, cut, after in zip(reference.streams, starts, resumed.streams, strict=True):
        labels, digests, keys = ([*getattr(before, n)[:cut], *getattr(after, n)] for n in ("labels", "digests", "keys"))
        streams.append(Stream(labels, digests, keys, [*before.batches[:cut], *after.batches], (), before.facts))
    return History(streams)
