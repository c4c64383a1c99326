"""The `torn` check: a job that is killed during a save must resume with the right data, or refuse to start.

A tear is one state in which such a kill could leave the checkpoint (`runs/tears.py`). This check restarts the job from
up to `max_states` of them.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..records.history import RESUMABLE
from ..records.parsers import Cli, number, option
from ..records.results import Result, passed, skipped, total_evidence
from ..records.warnings import CheckWarning, RefusesTornCheckpoint, SaveTornInPart, StateLost, WriteNotTorn
from ..records.words import count
from .base import Check
from .runs import source_of, tears
from .runs.checkpoint import Checkpoint, RunChain
from .runs.cuts import POINTS
from .runs.requests import Blocked
from .runs.restart import Restart
from .runs.source import Source
from .runs.tears import Tear
from .runs.trial import Needs, Trial
from .runs.verdict import Verdict
from .state import with_state
from .thresholds import MOST_STATES

_FIX = "write into a temporary folder and rename it once every rank is done, or load only what is marked complete"
_HELD = "we delayed its background save by one step, since a real model takes that long to write"
_COPY_FIRST = "copy the state before you hand it to the thread that saves"


@dataclass(frozen=True)
class Torn(Check):
    name = "torn"
    needs_whole_restarts = True
    announces_pass = True
    interruption = "after a kill during a save"
    needs = Needs(offers=True, points=frozenset(POINTS))

    max_states: int = option(
        MOST_STATES,
        number(1, 100_000),
        cli=Cli("N", "the most half-written checkpoints that torn restarts from (default: 40)"),
    )

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def judge(self, trial: Trial) -> Result:
        source = source_of(trial)
        chains = torn_runs(source)
        # The complete checkpoint is a save's last state. If even that resumes wrongly, this raises with the reason.
        evidence = source.correct_restarts()[0].result.evidence
        for held_back in source.held_back():
            result = with_state(source, held_back)
            if result.status == "failed":
                return replace(result, details=(_HELD, *result.details), advice=(_COPY_FIRST,), stands_alone=True)
        checkpoints = half_written(chains)
        warnings: list[CheckWarning] = []
        if untorn_files := tears.files_written_unobserved(chains[0].history):
            warnings.append(WriteNotTorn(tuple(untorn_files)))
        if any(stream.facts.has_untorn_states for run_chain in chains for stream in run_chain.history.streams):
            warnings.append(SaveTornInPart())
        chosen = tears.within_budget(list(checkpoints), self.max_states)
        if not chosen:
            if trial.reference.history.streams[0].facts.in_standard_loop:
                return skipped("save(folder) wrote no file, or wrote it atomically")
            return passed("the save is atomic, so no kill can leave it half-written", evidence=evidence).with_warnings(
                *warnings
            )
        scope = count(len(chosen), "half-written checkpoint")
        if len(chosen) < len(checkpoints):
            scope += f" (sampled from {len(checkpoints):,}, since max_states={self.max_states})"
        restarts = [Restart(trial, checkpoints[tear]) for tear in chosen]
        trial.runs.ask_for(restart.plan for restart in restarts)
        restart_of = dict(zip(chosen, restarts, strict=True))
        verdicts = [(tear, restart.verdict) for tear, restart in restart_of.items()]
        results = [(tear, with_state(source, restart_of[tear])) for tear, verdict in verdicts if not verdict.is_refused]
        if state_lost := _first_state_lost(result for _, result in results):
            warnings.append(state_lost)
        evidence += total_evidence(verdict.data for _, verdict in verdicts)
        if failures := [(tear, result) for tear, result in results if not result.ok]:
            tear, result = failures[0]
            details = (*result.details, "the kill left these files:", *tear.describe())
            extent = f"from {len(failures):,} of {scope}"
            return replace(result, extent=extent, details=details, advice=(_FIX,), stands_alone=True, evidence=evidence)
        if refusals := [(tear, verdict) for tear, verdict in verdicts if verdict.is_refused]:
            warnings.append(_about_refusals(*refusals[0], f"{len(refusals):,} of {scope}"))
        return passed(scope, evidence=evidence).with_warnings(*warnings)


def _first_state_lost(results: Iterable[Result]) -> StateLost | None:
    for result in results:
        for warning in result.warnings:
            if isinstance(warning, StateLost):
                return warning
    return None


def _about_refusals(tear: Tear, verdict: Verdict, how_often: str) -> RefusesTornCheckpoint:
    """Returns the warning that the job does not start from some torn checkpoints, with this one as the example."""
    assert verdict.restarted.fault is not None
    return RefusesTornCheckpoint(
        how_often, "; ".join(map(str.strip, tear.describe())), verdict.restarted.fault.headline
    )


def torn_runs(source: Source) -> list[RunChain]:
    """Runs the job with its checkpoint copied at each file operation of a save, and returns those runs.

    With several ranks it runs twice, once with the last rank lagging behind and once with the first.
    """
    trial = source.trial
    facts = trial.reference.history.streams[0].facts
    if facts.in_standard_loop and facts.driver != RESUMABLE:
        raise Blocked(skipped("we write this loader's checkpoints, so there is no save of yours to interrupt"))
    plan = source.tearing()
    slow_ranks = (plan.ranks - 1, 0) if plan.ranks > 1 else (None,)
    return [
        trial.run_chain(replace(plan, interruption=replace(plan.interruption, slow_rank=rank))) for rank in slow_ranks
    ]


def half_written(chains: list[RunChain]) -> dict[tears.Tear, Checkpoint]:
    """Returns a checkpoint for each distinct half-written state in these runs.

    A folder without files is worth a restart only for a script, which may have had a checkpoint there.
    """
    distinct: dict[object, tuple[RunChain, tears.Tear]] = {}
    for run_chain in chains:
        for tear in tears.tears(run_chain.history):
            if tear.whole_files or tear.state.cut_short or run_chain.history.is_script:
                distinct.setdefault(tears.identity(tear.state), (run_chain, tear))
    return {tear: replace(run_chain.checkpoint(tear.state.offer), tear=tear) for run_chain, tear in distinct.values()}
