"""A resumed run must give the rest of the reference, on every rank."""

from collections.abc import Sequence

from ..records.history import Cut, History, Stream
from ..records.options import Allow
from ..records.plan import Plan
from ..records.results import Evidence, Result, Trace, failed, inconclusive, passed
from ..records.words import ranks_among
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
    if any(stream.facts.script.was_stopped_early for stream in resumed.streams):
        # Such a restart is run again to its end, and this result stands only if it is right then.
        headline = f"{when}, the data was wrong in one run, and right in the next"
        return failed("flaky", headline, "look for a race, or state that outlives a run", rank=next(iter(hit)))
    identified, remarks = samples.identified(reference, resumed, *filter(None, [beyond])), []
    if identified:
        reference, resumed, beyond = identified[0], identified[1], identified[2] if beyond else None
    is_counted = False
    if allow != Allow() and not identified:
        remarks.append(f"allow= cannot be applied, since {samples.NOT_TOLD_APART}")
    elif allow != Allow():
        use = allowance.measure(allow, reference.streams, starts, resumed.streams)
        if use.inexact:
            told_apart = sum(len(batch) for stream in resumed.streams for batch in stream.samples())
            return passed(use.text, evidence=Evidence(samples=told_apart)).with_warnings(use.inexact)
        if use.verdict == "unsure":
            return inconclusive(f"{when}, {use.text}")
        remarks.append(use.text)
        is_counted = use.counts_samples

    rank = next(iter(hit))
    expected, cut, got = reference.streams[rank], starts[rank], resumed.streams[rank]
    departure = classify(expected, cut, got, beyond.streams[rank] if beyond else None)
    assert departure is not None
    position = cut + departure.at
    epoch, step = expected.locate(position)
    lost = (
        None if is_counted or departure.name == "values" else describe.tally(reference.streams, starts, resumed.streams)
    )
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
        samples_unidentified=not identified,
        hides_the_difference=describe.begin_alike(expected, position, got, departure.at),
    )


def when(plan: Plan, cut: Cut, verb: str = "resuming") -> str:
    return f"after {verb} {'again ' * (plan.resumes > 1)}{cut}"


def differing_ranks(reference: History, starts: Sequence[int], other: History) -> dict[int, int]:
    """Each rank that differs, with its first wrong batch. The earliest comes first."""
    found = {
        rank: first_difference(_owed(expected, cut, got), got.digests)
        for rank, (expected, cut, got) in enumerate(zip(reference.streams, starts, other.streams, strict=True))
    }
    return dict(sorted(((rank, at) for rank, at in found.items() if at is not None), key=lambda pair: pair[1]))


def _owed(expected: Stream, start: int, got: Stream) -> Sequence[int]:
    """The digests that a restart has to give. One that we stopped was about to give another batch."""
    if not got.facts.script.was_stopped_early:
        return expected.digests[start:]
    if start + len(got) >= len(expected):
        return expected.digests[start : start + len(got) - 1]  # it has gone too far
    return expected.digests[start : start + len(got)]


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
