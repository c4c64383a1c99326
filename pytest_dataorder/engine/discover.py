"""Fits a cell to what a script's first run shows: the ranks that it starts, and its length."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..compare import gpus
from ..compare.scripts import passes
from ..compare.scripts.files import Files
from ..compare.thresholds import CHECKPOINTS_OF_A_LONG_SCRIPT
from ..planning.restart import Restart
from ..planning.runs import Blocked
from ..planning.sources.copies import distinct
from ..planning.trial import Needs, Trial
from ..records.history import History, Stream
from ..records.options import Cell
from ..records.warnings import CheckWarning, GotSimulatedGpu, RanOnCpu, ScriptCutShort, StartsOwnRanks


def fitted(trial: Trial) -> Trial:
    if ranks := trial.discovery_run.own_ranks:
        trial.options.validate_ranks(ranks)
        trial = replace(trial, cell=replace(trial.cell, ranks=ranks, plain=False))
    stream = trial.discovery_run.streams[0]
    if not stream.facts.script.is_too_long:
        return trial
    saves = Files(stream.facts.script.writes).saves()
    is_enough = len(saves) > CHECKPOINTS_OF_A_LONG_SCRIPT
    steps = saves[CHECKPOINTS_OF_A_LONG_SCRIPT] if is_enough else saves[-1] + saves[0]
    return replace(trial, cell=replace(trial.cell, options=replace(trial.options, steps=steps)))


def what_was_fitted(asked: Cell, cell: Cell) -> list[CheckWarning]:
    warnings: list[CheckWarning] = []
    if cell.ranks != asked.ranks > 1:
        warnings.append(StartsOwnRanks(cell.ranks))
    if (steps := cell.options.steps) and steps != asked.options.steps:
        warnings.append(ScriptCutShort(steps))
    return warnings


def with_a_gpu_if_needed(trial: Trial) -> tuple[Trial, list[CheckWarning]]:
    """Also the warnings on that. They are the cell's, and no check's."""
    why = None if "gpu" in trial.options.given else gpus.why_it_may_need_one(without := _telling_run(trial))
    if why and gpus.is_helped(without, (other := trial.with_gpu(True)).discovery_run):
        return other, [GotSimulatedGpu(why)]
    if gpus.asked_for_a_gpu(trial.discovery_run):
        return trial, [RanOnCpu()]
    return trial, []


def _telling_run(trial: Trial) -> History:
    """Only a script saves in its first run."""
    if gpus.asked_for_a_gpu(trial.discovery_run) and not trial.discovery_run.is_script:
        with suppress(Blocked):
            return trial.reference.history
    return trial.discovery_run


def counted(trial: Trial) -> Trial:
    """Each thing that is learned takes a new first run."""
    if not trial.obstacle:
        trial = replace(trial, counting=trial.counting._replace(idle=passes.idle(trial.discovery_run)))
    if not trial.obstacle:
        trial = replace(trial, counting=trial.counting._replace(joining=passes.joining(trial.discovery_run)))
    return _without_warm_up(trial)


def _without_warm_up(trial: Trial) -> Trial:
    """Passes are left out only if a restart undoes as many as a first start, and would fail for them."""
    number = _undone_at_the_start(trial.discovery_run.streams[0])
    if number and not trial.obstacle and (restart := _last_restart(trial)):
        streams = [*trial.discovery_run.streams, *restart.verdict.restarted.streams]
        if all(number in _undone(stream) for stream in streams) and not restart.result.ok:
            return replace(trial, counting=trial.counting._replace(warm_up=number))
    return trial


def _undone(stream: Stream) -> list[int]:
    return [position for position, moment in enumerate(stream.facts.script.moments) if moment.undid_the_last]


def _undone_at_the_start(stream: Stream) -> int:
    """Passes that are undone all along, as those that make adversarial examples are, belong to the training."""
    moments, undone = stream.facts.script.moments, _undone(stream)
    back = [at for at in undone if not moments[at].optimizer_steps or moments[at].weights == moments[0].weights]
    if not back:
        return 0
    later_steps = moments[-1].optimizer_steps - moments[back[-1]].optimizer_steps
    return back[-1] if 2 * sum(at > back[-1] for at in undone) < later_steps else 0


def _last_restart(trial: Trial) -> Restart | None:
    stream = trial.discovery_run.streams[0]
    if last := Files(stream.facts.script.writes).changes(len(stream))[-1:]:
        trial = replace(trial, needs=trial.needs | Needs(offers=True, only=frozenset(last)))
        with suppress(Blocked):  # the checks will report it
            return next((Restart(trial, copy) for copy in distinct(trial.life())), None)
    return None
