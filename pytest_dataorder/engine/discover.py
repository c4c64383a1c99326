"""The first phase: runs the job without interruption, and learns what the checks have to know about it.

This *discovery run* never saves a checkpoint for us. It may show that the job has to be run in another way: on as many
ranks as its command starts, for fewer steps, on the simulated GPU, or with its backward passes counted differently.
Each such finding changes the plan of the discovery run, which is then executed again.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..checks import for_a_script, needs_of, selected
from ..checks.base import Check
from ..checks.runs.copies import distinct
from ..checks.runs.requests import Blocked, Runs
from ..checks.runs.restart import Restart
from ..checks.runs.trial import Needs, Trial
from ..errors import Skip
from ..records.files import CHECKPOINTS_OF_A_LONG_SCRIPT, Files
from ..records.history import History, ModelFacts, Stream
from ..records.options import REAL, Cell
from ..records.report import JobSummary
from ..records.results import Result, skipped
from ..records.settings import Settings
from ..records.warnings import (
    CheckWarning,
    GotSimulatedGpu,
    RanOnCpu,
    RanWithoutFeature,
    ScriptCutShort,
    StartsOwnRanks,
)
from ..subject.packed import Subject
from . import gpus, passes

_SAVES_WHERE_IT_LIKES = "a script chooses its own steps to save at, so use the sweep check for it"


@dataclass(frozen=True)
class DiscoveredJob:
    trial: Trial  # has the cell as it is really run, and plans the runs that all checks share
    checks: list[Check]  # those that were asked for, and apply to this kind of job
    warnings: list[CheckWarning]  # about how the job is run. They belong to the cell, and to no check
    inapplicable: dict[str, Result] = field(default_factory=dict)  # the other checks that were asked for


def discover(subject: Subject, cell: Cell, settings: Settings, runs: Runs) -> DiscoveredJob:
    """Raises `RunsNeeded` until it has seen enough runs, and `Skip` if the job's own code skips the test."""
    checks = selected(cell.options)
    trial = Trial(subject, settings, cell, needs_of(checks), runs)
    trial = _with_its_ranks_and_length(trial)
    trial, warnings = _with_a_gpu_if_needed(trial)
    trial = _with_its_ranks_and_length(trial)  # without a GPU, it may not have got as far as to show these

    history = trial.discovery_run
    if history.fault and history.fault.kind == "skip":
        raise Skip(history.fault.headline)
    warnings += _about_changes(asked=cell, actual=trial.cell)
    warnings += history.streams[0].facts.script.warnings
    if history.is_script:
        return _as_a_script(trial, warnings)
    return DiscoveredJob(trial, checks, warnings)


def summarize(trial: Trial) -> JobSummary:
    """Says what was run, for the report."""
    history = trial.discovery_run
    stream = history.streams[0]
    model = _model_of(trial)
    is_on_a_gpu = model.is_on_a_gpu if model else trial.options.gpu == REAL
    device = "cpu"
    if stream.facts.has_simulated_gpu:
        device = "simulated gpu"
    elif is_on_a_gpu:
        device = "gpu"
    saves = Files(stream.facts.script.writes).saves() if history.is_script else stream.offers
    return JobSummary(
        ranks=trial.cell.ranks,
        device=device,
        strategy=model.strategy if model else None,
        precision=model.precision if model else None,
        steps=len(stream),
        epochs=len(stream.epochs),
        checkpoints=len(saves),
    )


def _model_of(trial: Trial) -> ModelFacts | None:
    """The model is watched only in the uninterrupted run that saves."""
    with suppress(Blocked):
        return trial.reference.history.streams[0].facts.model
    return None


# Ranks, length and device


def _with_its_ranks_and_length(trial: Trial) -> Trial:
    """Follows a command that starts its own number of ranks, and cuts a script that is too long to run many times."""
    if ranks := trial.discovery_run.own_ranks:
        trial.options.validate_ranks(ranks)
        trial = replace(trial, cell=replace(trial.cell, ranks=ranks, plain=False))

    facts = trial.discovery_run.streams[0].facts.script
    if not facts.is_too_long:
        return trial
    saves = Files(facts.writes).saves()
    one_interval_after_the_last = saves[-1] + saves[0]
    has_enough = len(saves) > CHECKPOINTS_OF_A_LONG_SCRIPT
    steps = saves[CHECKPOINTS_OF_A_LONG_SCRIPT] if has_enough else one_interval_after_the_last
    return replace(trial, cell=replace(trial.cell, options=replace(trial.options, steps=steps)))


def _about_changes(*, asked: Cell, actual: Cell) -> list[CheckWarning]:
    warnings: list[CheckWarning] = []
    if asked.ranks > 1 and actual.ranks != asked.ranks:
        warnings.append(StartsOwnRanks(actual.ranks))
    if actual.options.steps and actual.options.steps != asked.options.steps:
        warnings.append(ScriptCutShort(actual.options.steps))
    return warnings


def _with_a_gpu_if_needed(trial: Trial) -> tuple[Trial, list[CheckWarning]]:
    """Turns the simulated GPU on for a job that does better with it, unless the user has set `gpu`."""
    need = trial.discovery_run.gpu_need
    if "gpu" not in trial.options.given and not trial.options.gpu:
        with_a_gpu = trial.with_gpu(True)
        if need and (need.is_essential or not gpus.has_stopped(with_a_gpu.discovery_run)):
            return with_a_gpu, [GotSimulatedGpu(f"is configured for {need.feature}, which needs a GPU")]
        without_a_gpu = _run_that_shows_gpu_use(trial)
        reason = gpus.why_it_may_need_one(without_a_gpu)
        if reason and gpus.is_helped(without_a_gpu, with_a_gpu.discovery_run):
            return with_a_gpu, [GotSimulatedGpu(reason)]
    if need:
        return trial, [RanWithoutFeature(need.feature)]
    if gpus.asked_for_a_gpu(trial.discovery_run):
        return trial, [RanOnCpu()]
    return trial, []


def _run_that_shows_gpu_use(trial: Trial) -> History:
    """A job may read the GPU's RNG only when it saves, and only a script saves in its discovery run."""
    history = trial.discovery_run
    if gpus.asked_for_a_gpu(history) and not history.is_script:
        with suppress(Blocked):
            return trial.reference.history
    return history


# Scripts


def _as_a_script(trial: Trial, warnings: list[CheckWarning]) -> DiscoveredJob:
    """A script has other default checks than a loader, and does not say what a batch is."""
    if trial.options.scenario:
        raise Skip(f"a search has to choose where the job saves, but {_SAVES_WHERE_IT_LIKES}")
    cell = replace(trial.cell, options=for_a_script(trial.options))
    checks, inapplicable = [], {}
    for check in selected(cell.options):
        if check.chooses_its_cuts:
            inapplicable[check.name] = skipped(_SAVES_WHERE_IT_LIKES)
        else:
            checks.append(check)
    needs = needs_of(checks) | Needs(draws=trial.needs.draws)  # or the discovery run would get another plan
    trial = _with_its_batches_counted(replace(trial, cell=cell, needs=needs))
    return DiscoveredJob(trial, checks, warnings, inapplicable)


def _with_its_batches_counted(trial: Trial) -> Trial:
    """Counts a script's batches as its author does. At first, each backward pass is taken for one."""
    if not trial.obstacle:
        idle = passes.idle(trial.discovery_run)
        trial = replace(trial, counting=trial.counting._replace(idle=idle))
    if not trial.obstacle:
        joining = passes.joining(trial.discovery_run)
        trial = replace(trial, counting=trial.counting._replace(joining=joining))
    return _without_its_warm_up(trial)


def _without_its_warm_up(trial: Trial) -> Trial:
    """A warm-up is backward passes at every start whose effect the script then undoes.

    They are left out only if a restart undoes as many as a first start does, and would fail because of them.
    """
    length = _length_of_a_warm_up(trial.discovery_run.streams[0])
    if not length or trial.obstacle:
        return trial
    restart = _restart_from_the_last_save(trial)
    if restart is None:
        return trial
    streams = [*trial.discovery_run.streams, *restart.verdict.restarted.streams]
    if all(length in _positions_after_an_undo(stream) for stream in streams) and not restart.result.ok:
        return replace(trial, counting=trial.counting._replace(warm_up=length))
    return trial


def _positions_after_an_undo(stream: Stream) -> list[int]:
    steps = stream.facts.script.moments
    return [position for position, step in enumerate(steps) if step.undid_the_last]


def _length_of_a_warm_up(stream: Stream) -> int:
    """Passes that are undone all through the run, such as those that make adversarial examples, are training."""
    steps = stream.facts.script.moments
    undone = _positions_after_an_undo(stream)
    back_at_the_start = []
    for position in undone:
        if not steps[position].optimizer_steps or steps[position].weights_digest == steps[0].weights_digest:
            back_at_the_start.append(position)
    if not back_at_the_start:
        return 0
    length = back_at_the_start[-1]
    later_updates = steps[-1].optimizer_steps - steps[length].optimizer_steps
    undone_later = sum(position > length for position in undone)
    return length if 2 * undone_later < later_updates else 0


def _restart_from_the_last_save(trial: Trial) -> Restart | None:
    stream = trial.discovery_run.streams[0]
    changes = Files(stream.facts.script.writes).changes(len(stream))
    if not changes:
        return None
    trial = replace(trial, needs=trial.needs | Needs(offers=True, only=frozenset(changes[-1:])))
    with suppress(Blocked):  # the checks will report it
        if copies := distinct(trial.run_chain()):
            return Restart(trial, copies[0])
    return None
