"""Checks that a resumed run gives the rest of the uninterrupted run (the reference), on every rank.

`runs/verdict.py` calls `continues` with `starts`, the position in the reference from which each rank resumed. If the
batches differ, `allowance.py` may accept that. Otherwise `symptoms.py` names the failure, and `describe.py` words it.
"""

from collections.abc import Sequence

from ...records.history import Cut, History, Stream
from ...records.options import Allow
from ...records.plan import Plan
from ...records.results import Evidence, Result, Trace, failed, inconclusive, passed
from ...records.words import ranks_among
from . import allowance, describe, samples, token_counts
from .sanity import of_run_error
from .symptoms import classify, first_difference, named_by_tokens, worst_rank
from .traces import trace

_MOST_TRACES = 4


def continues(
    reference: History, starts: Sequence[int], resumed: History, allow: Allow, when: str, beyond: History | None = None
) -> Result:
    """Compares the resumed run's batches with those of the reference from `starts` on.

    `when` begins the headline of a failure. `beyond` is the reference with one more epoch, which helps to name the
    symptom.
    """
    if fault := resumed.fault:
        return of_run_error(fault, resumed, when, starts[fault.rank], reference.streams[fault.rank])
    hit = differing_ranks(reference, starts, resumed)
    if not hit:
        return passed()
    if any(stream.facts.script.was_stopped_early for stream in resumed.streams):
        # We stopped this restart early, so it is run again to its end. This result stands only if that run is right.
        headline = f"{when}, the data was wrong in one run, and right in the next"
        return failed("flaky", headline, "look for a race, or state that outlives a run", rank=next(iter(hit)))

    longer_runs = [beyond] if beyond else []
    tokens = token_counts.repacked(reference, resumed)
    token_tally = tokens and token_counts.tally(tokens, reference.streams, starts, resumed.streams)
    identified = None if tokens else samples.identified(reference, resumed, *longer_runs)
    if identified:
        reference, resumed = identified[:2]
        beyond = identified[2] if beyond else None
    remarks = []
    is_counted = False
    if allow != Allow() and not identified and not tokens:
        remarks.append(f"allow= cannot be applied, since {samples.NOT_TOLD_APART}")
    elif allow != Allow():
        if tokens and token_tally:
            use = allowance.of_tokens(allow, token_tally, tokens.per_row, reference.streams, starts, resumed.streams)
        else:
            use = allowance.measure(allow, reference.streams, starts, resumed.streams)
        if use.inexact:
            sample_count = sum(len(batch) for stream in resumed.streams for batch in stream.samples())
            if tokens:
                sample_count = sum(len(text.row_lengths) for text in tokens.other)
            return passed(use.text, evidence=Evidence(samples=sample_count)).with_warnings(use.inexact)
        if use.verdict == "unsure":
            return inconclusive(f"{when}, {use.text}")
        remarks.append(use.text)
        is_counted = use.counts_samples

    rank = worst_rank(hit, reference.streams, starts, resumed.streams)
    expected = reference.streams[rank]
    start = starts[rank]
    got = resumed.streams[rank]
    departure = classify(expected, start, got, beyond.streams[rank] if beyond else None)
    assert departure is not None
    position = start + departure.at
    epoch, step = expected.locate(position)
    lost = None
    if token_tally:
        departure = named_by_tokens(departure, token_tally)
        lost = None if is_counted else token_tally.text
    elif not is_counted and departure.name != "values":
        lost = describe.tally(reference.streams, starts, resumed.streams)
    recovery = describe.recovery(expected, start, position, got)
    if extent := "; ".join(filter(None, [lost, recovery])):
        remarks.insert(0, extent)
    phrase = departure.phrase if len(hit) > 1 else _in_the_singular(departure.phrase)
    return failed(
        departure.name,
        f"{when}, {ranks_among(sorted(hit), len(starts))} {phrase}",
        *describe.first_mismatch(rank, expected, position, got, departure.at),
        *remarks,
        rank=rank,
        epoch=epoch,
        step=step,
        traces=traces(reference, starts, resumed, list(hit)),
        # Random crops or masks could explain other counts, but not the right text from another place.
        samples_unidentified=not identified and not (token_tally and token_tally.is_in_order),
        hides_the_difference=not tokens and describe.shown_values_are_equal(expected, position, got, departure.at),
    )


def _in_the_singular(phrase: str) -> str:
    """Makes a phrase that begins with a plural verb fit a single rank, so that "go on" becomes "goes on"."""
    verb, _, rest = phrase.partition(" ")
    ending = "es" if verb == "go" else "s"
    return f"{verb}{ending} {rest}"


def when(plan: Plan, cut: Cut, verb: str = "resuming") -> str:
    """Returns the words that begin a headline, such as "after resuming again at step 3 of epoch 0"."""
    again = "again " if plan.resumes > 1 else ""
    return f"after {verb} {again}{cut}"


def differing_ranks(reference: History, starts: Sequence[int], other: History) -> dict[int, int]:
    """Maps each rank that differs to the position of its first wrong batch in `other`. The earliest comes first."""
    differing = []
    for rank, (expected, start, got) in enumerate(zip(reference.streams, starts, other.streams, strict=True)):
        position = first_difference(_expected_digests(expected, start, got), got.digests)
        if position is not None:
            differing.append((rank, position))
    return dict(sorted(differing, key=lambda pair: pair[1]))


def _expected_digests(expected: Stream, start: int, got: Stream) -> Sequence[int]:
    """Returns the digests of the batches that a restart has to give.

    A restart that we stopped early has to match only as far as it got, but it was about to give another batch.
    """
    if not got.facts.script.was_stopped_early:
        return expected.digests[start:]
    if start + len(got) >= len(expected):
        # The reference has no further batch, so the restart has gone too far. One digest less makes it differ.
        return expected.digests[start : start + len(got) - 1]
    return expected.digests[start : start + len(got)]


def traces(reference: History, starts: Sequence[int] | None, other: History, hit: list[int]) -> tuple[Trace, ...]:
    """Returns the traces to plot in a report: the first few ranks in `hit`, which differ, then others for contrast."""
    shown = list(dict.fromkeys([*hit, *range(len(other.streams))]))[:_MOST_TRACES]
    return tuple(
        trace(rank, reference.streams[rank], starts[rank] if starts else None, other.streams[rank])
        for rank in sorted(shown)
    )


def spliced(reference: History, starts: Sequence[int], resumed: History) -> History:
    """Returns what the job as a whole saw: the reference up to `starts`, and then the resumed run.

    After an inexact resume, the next restart has to continue this history.
    """
    if not differing_ranks(reference, starts, resumed):
        return reference
    streams = []
    for before, start, after in zip(reference.streams, starts, resumed.streams, strict=True):
        labels = [*before.labels[:start], *after.labels]
        digests = [*before.digests[:start], *after.digests]
        keys = [*before.keys[:start], *after.keys]
        batches = [*before.batches[:start], *after.batches]
        streams.append(Stream(labels, digests, keys, batches, (), before.facts))
    return History(streams)
