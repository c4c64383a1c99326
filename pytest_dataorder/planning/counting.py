"""Counts a script's batches as its author does. The first run takes each backward pass for one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..compare.scripts import passes
from ..compare.scripts.files import Files
from ..model.history import Stream
from .restart import Restart
from .runs import Blocked
from .sources.copies import distinct
from .trial import Needs, Trial


def counted(trial: Trial) -> Trial:
    """Each thing that is learned takes a new first run."""
    if not trial.obstacle:
        trial = replace(trial, counting=trial.counting._replace(idle=passes.idle(trial.scout)))
    if not trial.obstacle:
        trial = replace(trial, counting=trial.counting._replace(joining=passes.joining(trial.scout)))
    return _without_warm_up(trial)


def _without_warm_up(trial: Trial) -> Trial:
    """Passes are left out only if a restart undoes as many as a first start, and would fail for them."""
    number = _undone_at_the_start(trial.scout.streams[0])
    if number and not trial.obstacle and (restart := _last_restart(trial)):
        streams = [*trial.scout.streams, *restart.verdict.restarted.streams]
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
    stream = trial.scout.streams[0]
    if last := Files(stream.facts.script.writes).changes(len(stream))[-1:]:
        trial = replace(trial, needs=trial.needs | Needs(offers=True, only=frozenset(last)))
        with suppress(Blocked):  # the checks will report it
            return next((Restart(trial, copy) for copy in distinct(trial.life())), None)
    return None
