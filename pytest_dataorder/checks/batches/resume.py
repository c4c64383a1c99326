"""Checks that a resumed run gives the rest of the uninterrupted run (the reference), on every rank.

`runs/verdict.py` calls `continues` with `starts`, the position in the reference from which each rank resumed. If the
batches differ, `allowance.py` may accept that. Otherwise `symptoms.py` names the failure, and `describe.py` words it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ...records.history import Cut, History, Stream
from ...records.options import Allow
from ...records.plan import Plan
from ...records.results import Evidence, Loss, Result, Trace, failed, inconclusive, passed
from ...records.words import ranks_among
from . import allowance, describe, samples, token_counts
from .sanity import of_run_error
from .symptoms import Departure, classify, first_difference, named_by_tokens, worst_rank
from .tokens import Tokens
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
        return failed("flaky", headline, rank=next(iter(hit)))

    comparison = _by_tokens(reference, starts, resumed, beyond) or _by_samples(reference, starts, resumed, beyond)
    if allow == Allow():
        return _failure(comparison, hit, when)
    use = comparison.use_of(allow)
    if use is None:
        return _failure(comparison, hit, when, f"allow= cannot be applied, since {samples.NOT_TOLD_APART}")
    if use.inexact:
        return passed(use.text, evidence=Evidence(samples=comparison.sample_count())).with_warnings(use.inexact)
    if use.verdict == "unsure":
        return inconclusive(f"{when}, {use.text}")
    return _failure(comparison, hit, when, use.text, is_counted=use.counts_samples)


@dataclass(frozen=True)
class _Comparison(ABC):
    """A resumed run whose batches differ from the reference's. The subclasses count the difference in two ways."""

    reference: History
    starts: Sequence[int]
    resumed: History
    beyond: History | None

    @abstractmethod
    def use_of(self, allow: Allow) -> allowance.Use | None:
        """Says whether the difference is within `allow`. Returns None if it cannot be counted."""

    @abstractmethod
    def sample_count(self) -> int:
        """Counts the samples of the resumed run."""

    @abstractmethod
    def renamed(self, departure: Departure) -> Departure:
        """Gives the symptom a better name, if this way of counting shows more than the batches do."""

    @abstractmethod
    def losses(self, departure: Departure) -> tuple[Loss | None, str | None]:
        """Counts how much was lost or repeated, and says that in words."""

    @abstractmethod
    def is_identified(self) -> bool:
        """True if we know which data the resumed run got, so that random augmentation cannot explain the failure."""

    @abstractmethod
    def hides_the_difference(self, expected: Stream, position: int, got: Stream, at: int) -> bool:
        """True if the values that the message shows of these two batches are equal, although the batches differ."""


@dataclass(frozen=True)
class _BySamples(_Comparison):
    """Counts samples, or whole batches if the samples cannot be told apart."""

    has_ids: bool

    def use_of(self, allow: Allow) -> allowance.Use | None:
        if not self.has_ids:
            return None
        return allowance.measure(allow, self.reference.streams, self.starts, self.resumed.streams)

    def sample_count(self) -> int:
        return sum(len(batch) for stream in self.resumed.streams for batch in stream.samples())

    def renamed(self, departure: Departure) -> Departure:
        return departure

    def losses(self, departure: Departure) -> tuple[Loss | None, str | None]:
        if departure.name == "values":
            return None, None
        return describe.tally(self.reference.streams, self.starts, self.resumed.streams)

    def is_identified(self) -> bool:
        return self.has_ids

    def hides_the_difference(self, expected: Stream, position: int, got: Stream, at: int) -> bool:
        return describe.shown_values_are_equal(expected, position, got, at)


@dataclass(frozen=True)
class _ByTokens(_Comparison):
    """Counts tokens, since the resumed run packs its text into other rows. A row counts as a sample."""

    tokens: Tokens
    tally: token_counts.TokenTally

    def use_of(self, allow: Allow) -> allowance.Use:
        per_row = self.tokens.per_row
        return allowance.of_tokens(
            allow, self.tally, per_row, self.reference.streams, self.starts, self.resumed.streams
        )

    def sample_count(self) -> int:
        return sum(len(text.row_lengths) for text in self.tokens.other)

    def renamed(self, departure: Departure) -> Departure:
        return named_by_tokens(departure, self.tally)

    def losses(self, departure: Departure) -> tuple[Loss, str]:
        return self.tally.loss, self.tally.text

    def is_identified(self) -> bool:
        # Random crops or masks could explain other counts, but not the right text from another place.
        return self.tally.is_in_order

    def hides_the_difference(self, expected: Stream, position: int, got: Stream, at: int) -> bool:
        return False


def _by_tokens(reference: History, starts: Sequence[int], resumed: History, beyond: History | None) -> _ByTokens | None:
    """Returns None unless the runs have to be compared by their tokens."""
    tokens = token_counts.repacked(reference, resumed)
    if tokens is None:
        return None
    tally = token_counts.tally(tokens, reference.streams, starts, resumed.streams)
    return _ByTokens(reference, starts, resumed, beyond, tokens, tally)


def _by_samples(reference: History, starts: Sequence[int], resumed: History, beyond: History | None) -> _BySamples:
    """Gives the samples of the runs ids, if they can be told apart."""
    longer_runs = [beyond] if beyond else []
    identified = samples.identified(reference, resumed, *longer_runs)
    if identified is None:
        return _BySamples(reference, starts, resumed, beyond, has_ids=False)
    reference, resumed, *longer_runs = identified
    return _BySamples(reference, starts, resumed, longer_runs[0] if longer_runs else None, has_ids=True)


def _failure(
    comparison: _Comparison, hit: dict[int, int], when: str, *remarks: str, is_counted: bool = False
) -> Result:
    """Describes the worst of the ranks in `hit`. `is_counted` means that a remark already says how much was lost."""
    reference, starts, resumed, beyond = comparison.reference, comparison.starts, comparison.resumed, comparison.beyond
    rank = worst_rank(hit, reference.streams, starts, resumed.streams)
    expected = reference.streams[rank]
    start = starts[rank]
    got = resumed.streams[rank]
    departure = classify(expected, start, got, beyond.streams[rank] if beyond else None)
    assert departure is not None
    position = start + departure.at
    epoch, step = expected.locate(position)
    departure = comparison.renamed(departure)
    loss, in_words = comparison.losses(departure)
    recovery = describe.recovery(expected, start, position, got)
    phrase = departure.phrase if len(hit) > 1 else _in_the_singular(departure.phrase)
    who = ranks_among(sorted(hit), len(starts)) if len(starts) > 1 else "the job"
    return failed(
        departure.name,
        f"{when}, {who} {phrase}",
        *filter(None, [None if is_counted else in_words, recovery]),
        *describe.about_ignoring(expected, position, got, departure.at),
        *remarks,
        first_difference=describe.first_mismatch(rank, expected, position, got, departure.at),
        loss=loss,
        rank=rank,
        epoch=epoch,
        step=step,
        traces=traces(reference, starts, resumed, list(hit)),
        samples_unidentified=not comparison.is_identified(),
        hides_the_difference=comparison.hides_the_difference(expected, position, got, departure.at),
    )


def _in_the_singular(phrase: str) -> str:
    """Makes a phrase that begins with a plural verb fit a single rank, so that "go on" becomes "goes on"."""
    verb, _, rest = phrase.partition(" ")
    ending = "es" if verb == "go" else "s"
    return f"{verb}{ending} {rest}"


def when(plan: Plan, cut: Cut) -> str:
    """Returns the words that begin a headline, such as "after resuming again at step 3 of epoch 0"."""
    again = "again " if plan.resumes > 1 else ""
    return f"after resuming {again}{cut}"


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
