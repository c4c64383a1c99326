"""The `state` check: after a restart, the model has to train on as it would have without one.

It asks three questions of the restarts that the default checks make, from the most exact to the least:

1. Was the state loaded (`loaded.py`)?
2. Are the RNGs the same (`rngs.py`)?
3. Does training go on the same (`training.py`), and are the same files saved (`saves.py`)?

The first is a default check for scripts. Unless `state` is asked for, anything else that it finds is a warning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ...records.history import History
from ...records.results import Evidence, Result, failed, passed, skipped, typical
from ...records.warnings import (
    CheckWarning,
    RngNotRestored,
    SavedFileUnreadable,
    StateComparedOnlyAsLoaded,
    StateLost,
)
from ...records.words import listed
from ..base import Check
from ..runs import source_of
from ..runs.cuts import POINTS
from ..runs.requests import Blocked
from ..runs.restart import Restart
from ..runs.source import Source, restarts_of
from ..runs.trial import Needs, Trial
from . import loaded, saves
from .comparison import Comparison
from .training import Errors

_NOT_LOADED = ("weights", "optimizer", "schedule")
_NOTHING_TO_COMPARE = skipped("no restart has loaded a state that we could compare")
_HARMLESS = (
    "this is harmless unless you need exact replays, since with a fixed RNG training goes on the same. "
    'Accept it with allow={"values": True}'
)


class State(Check):
    name = "state"
    default_for_scripts = needs_whole_restarts = True
    compares = "tensors"
    needs = Needs(offers=True, points=frozenset(POINTS))

    def judge(self, trial: Trial) -> Result:
        if not any(stream.facts.state.snapshots for stream in trial.reference.history.streams):
            return skipped("the job trains no parameters")
        if self.name not in trial.options.unasked:
            return _in_full(trial)
        try:
            return _by_default(trial)
        except Blocked:
            return _NOTHING_TO_COMPARE

    def warning_if_not_selected(self, trial: Trial, result: Result) -> CheckWarning | None:
        if result.plan is None:
            return None
        reference = trial.runs.history_of(result.plan.first)
        comparison = _comparison(trial, result, reference, saver=reference)
        if comparison is None:
            return None
        failure = comparison.not_loaded()
        return StateLost(failure.headline) if failure else _as_a_warning(trial, [comparison])

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _by_default(trial: Trial) -> Result:
    """Fails on the first question alone."""
    restarts = _usual_restarts(source_of(trial))
    evidence = _evidence_of(restarts.values())
    if not evidence.tensors:
        return _NOTHING_TO_COMPARE
    if failure := _not_loaded(trial, restarts):
        return failure.with_evidence(evidence)
    for comparison in restarts.values():
        difference = comparison.departure() if comparison.has_the_same_data else None
        # A rate that goes wrong a few steps on was not loaded either, unless it may be following noise in the loss.
        if (
            difference
            and difference.symptom == "schedule"
            and difference.batch <= comparison.errors.first_inexact_batch
        ):
            return comparison.failure(difference).with_evidence(evidence)
    warning = _as_a_warning(trial, list(restarts.values()))
    return passed(_what_is_restored(restarts), evidence=evidence).with_warnings(*filter(None, [warning]))


def _in_full(trial: Trial) -> Result:
    source = source_of(trial)
    restarts = _usual_restarts(source)
    if not restarts:
        source.correct_restarts()  # raises Blocked with the reason
    result = _not_loaded(trial, restarts) or _goes_on(source, restarts)
    runs = [trial.reference.history, *(comparison.resumed for comparison in restarts.values())]
    if result.ok and (errors := saves.unreadable(runs, trial.options.ignore)):
        result = result.with_warnings(SavedFileUnreadable(tuple(errors), next(iter(errors.values()))))
    if result.ok:
        result = replace(result, headline=_what_is_restored(restarts))
    return result.with_evidence(_evidence_of(restarts.values()))


# A restart's offer tells it from the others, and pairs it with its repeat under a fixed RNG.
_Restarts = dict[int, Comparison]


def _usual_restarts(source: Source) -> _Restarts:
    comparisons = {restart.checkpoint.offer: _of_a_restart(restart) for restart in restarts_of(source.usual())}
    return {offer: comparison for offer, comparison in comparisons.items() if comparison}


def _what_is_restored(restarts: _Restarts) -> str:
    """Names what every restart has loaded exactly, as the headline of a pass."""
    by_restart = [loaded.restored(comparison.ranks[0]) for comparison in restarts.values()]
    names = [name for name in next(iter(by_restart), []) if all(name in others for others in by_restart)]
    return f"{listed(['weights', *names], 5)} are restored"


def _evidence_of(comparisons: Iterable[Comparison]) -> Evidence:
    return sum((comparison.evidence for comparison in comparisons), Evidence())


def _of_a_restart(restart: Restart) -> Comparison | None:
    """Returns None unless the restart has loaded a checkpoint, and we know from which step."""
    verdict = restart.verdict
    if not (verdict.resume_position.places and verdict.resume_position.is_sure):
        return None
    chain = verdict.checkpoint.run_chain
    return _comparison(restart.trial, verdict.data, chain.expected, saver=chain.history)


def _comparison(trial: Trial, data: Result, reference: History, saver: History) -> Comparison | None:
    """`data` is the result for a restart's batches. Returns None unless that is a first restart which finished."""
    if data.plan is None or data.plan.resumes != 1:
        return None
    resumed = trial.runs.history_of(data.plan)
    if resumed.fault or len(data.starts) != len(resumed.streams):
        return None
    comparison = Comparison(reference, data.starts, resumed, data.plan, data.cut, f"after resuming {data.cut}", saver)
    return trial.remembered((id(reference), data.starts, id(resumed)), comparison)


# Was it loaded?


def _not_loaded(trial: Trial, restarts: _Restarts) -> Result | None:
    scratch = _scratch_modules(trial, restarts)
    if failures := [failure for comparison in restarts.values() if (failure := comparison.not_loaded(scratch))]:
        return typical(failures)
    suspects = [comparison for comparison in restarts.values() if loaded.has_another_scheduler(comparison.ranks[0])]
    for comparison in dict.fromkeys(suspects[:1] + suspects[-1:]):
        if failure := comparison.other_rates_ahead(trial.runs):
            return failure
    return None


def _scratch_modules(trial: Trial, restarts: _Restarts) -> set[str]:
    """Returns the modules that need no restoring. It may take a whole restart that trains alike to see that."""
    scratch = {key for comparison in restarts.values() for key in comparison.scratch_modules}
    offer = next((offer for offer, comparison in restarts.items() if comparison.lost_modules.keys() - scratch), None)
    if offer is None:
        return scratch
    whole = _whole_restart(trial, offer)
    if whole and whole.lost_modules.keys() - whole.scratch_modules and (not whole.has_the_same_data or whole.other_rng):
        scratch |= whole.scratch_modules
        whole = _whole_restart(trial.with_fixed_rng(only=[offer]), offer)
    return scratch | whole.scratch_modules if whole else scratch


def _whole_restart(trial: Trial, offer: int) -> Comparison | None:
    with suppress(Blocked):
        for restart in restarts_of(source_of(trial).usual()):
            if restart.checkpoint.offer == offer:
                return _of_a_restart(restart.in_full)
    return None


# Does training go on the same?


def _goes_on(source: Source, restarts: _Restarts) -> Result:
    """Where the data or the gradients differ, the restarts are judged again with a fixed RNG."""
    trial = source.trial
    comparable = [comparison for comparison in restarts.values() if comparison.has_the_same_data]
    natural = _judged(trial, comparable) or passed()
    if natural.symptom != "gradients" and (len(comparable) == len(restarts) or not natural.ok):
        return _with_later_saves(source, natural)

    fixed_source = source_of(trial.with_fixed_rng(only=()))
    fixed: _Restarts = {}
    with suppress(Blocked):
        fixed = {offer: it for offer, it in _usual_restarts(fixed_source).items() if it.has_the_same_data}
    with_fixed_rng = _judged(fixed_source.trial, list(fixed.values()))
    if with_fixed_rng is None:
        return natural if comparable else natural.with_warnings(StateComparedOnlyAsLoaded())
    with_fixed_rng = _with_later_saves(fixed_source, with_fixed_rng)
    if not with_fixed_rng.ok:
        return with_fixed_rng
    if natural.symptom != "gradients":
        return natural.with_warnings(*with_fixed_rng.warnings)
    # The experiment proves nothing about a checkpoint from which it did not get the same data.
    if any(comparison.has_the_same_data and offer not in fixed for offer, comparison in restarts.items()):
        return natural
    if trial.options.allow.values:
        return with_fixed_rng
    return replace(natural, harmless=True, accepted_by=("values",)).with_details(_HARMLESS)


def _judged(trial: Trial, comparisons: Sequence[Comparison]) -> Result | None:
    """Returns the first failure of these restarts, which have the same data, or else a pass. None if there are none.

    The job's noise is measured only if a restart goes past the floor, and again only if one goes past that noise.
    """
    noise: Errors | None = None
    warnings: list[CheckWarning] = []
    for comparison in comparisons:
        difference = comparison.departure(noise)
        if difference and difference.symptom == "gradients":
            noise = comparison.noise(trial.runs)
        result = comparison.goes_on(noise)
        if not result.ok:
            return result
        warnings += result.warnings
    return passed().with_warnings(*warnings[:1]) if comparisons else None


def _with_later_saves(source: Source, result: Result) -> Result:
    """A job that saves only where we ask it to needs one more restart, which saves where its reference did."""
    if not result.ok:
        return result
    restarts = [restart for restart in restarts_of(source.usual()) if restart.verdict.has_the_same_data]
    comparisons = filter(None, map(_of_a_restart, source.saving_later(restarts)))
    later = _judged(source.trial, [comparison for comparison in comparisons if comparison.has_the_same_data])
    return later.with_warnings(*result.warnings) if later else result


def _without_experiments(trial: Trial, comparisons: Sequence[Comparison]) -> Result | CheckWarning | None:
    """Returns how training departs, without the runs under a fixed RNG. An RNG that differs is taken for the cause."""
    comparable = [comparison for comparison in comparisons if comparison.is_comparable]
    by_chance = [comparison for comparison in comparable if comparison.other_rng and comparison.departure()]
    result = _judged(trial, [comparison for comparison in comparable if comparison not in by_chance])
    if result and not result.ok:
        return result
    other_rng = by_chance[0].other_rng if by_chance else None
    if other_rng is None or trial.options.allow.values:
        return None
    return RngNotRestored(other_rng.name, other_rng.cause.text, other_rng.cause.fix)


def _as_a_warning(trial: Trial, comparisons: Sequence[Comparison]) -> CheckWarning | None:
    finding = _without_experiments(trial, comparisons)
    return StateLost(finding.headline) if isinstance(finding, Result) else finding


# For the checks that make restarts of their own


def with_state(source: Source, restart: Restart) -> Result:
    """Returns the result of a restart after a kill or a signal, including training state that this has lost."""
    data = restart.result
    comparison = _of_a_restart(restart) if data.ok and restart.verdict.starts[0] else None
    if comparison is None:
        return data
    trial = source.trial
    scratch: set[str] = set()
    if comparison.lost_modules:
        with suppress(Blocked):
            scratch = _scratch_modules(trial, _usual_restarts(source))
    lost = _loss(trial, comparison, scratch)
    if lost is None or lost.symptom == "saved":
        return data
    with suppress(Blocked):
        for ordinary in _usual_restarts(source).values():
            if (also_lost := _loss(trial, ordinary, scratch)) and also_lost.symptom == lost.symptom:
                return data  # the `state` check reports that
    headline = restart.verdict.when + lost.headline.removeprefix(comparison.when)
    return _failure_or_warning(trial, data, replace(lost, headline=headline))


def _loss(trial: Trial, comparison: Comparison, scratch: set[str]) -> Result | None:
    finding = comparison.not_loaded(scratch) or _without_experiments(trial, [comparison])
    if isinstance(finding, RngNotRestored):
        return comparison.goes_on()
    return finding if isinstance(finding, Result) else None


def with_state_on_another_layout(data: Result, restart: Restart, resumed: History, when: str) -> Result:
    """Adds what was loaded to the result of `resumed`, which repeats `restart` on another number of ranks."""
    ordinary = _of_a_restart(restart)
    if not data.ok or ordinary is None or next(loaded.differences(ordinary.ranks), None):
        return data
    difference, tensors = loaded.on_another_layout(ordinary.reference, ordinary.starts[0], resumed)
    if difference is None:
        return data.with_evidence(Evidence(tensors=tensors))
    lost = failed(difference.symptom, f"{when}, {difference.text}", evidence=data.evidence)
    return _failure_or_warning(restart.trial, data, lost)


def _failure_or_warning(trial: Trial, data: Result, lost: Result) -> Result:
    """A loss fails another check only where it would fail `state` itself."""
    options = trial.options
    if State.name in options.wanted and (State.name not in options.unasked or lost.symptom in _NOT_LOADED):
        return lost
    return data.with_warnings(StateLost(lost.headline))
