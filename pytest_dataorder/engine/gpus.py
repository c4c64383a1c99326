"""Turns the stand-in for GPUs on for a job that needs it, unless `gpu` was given."""

from __future__ import annotations

from contextlib import suppress

from ..compare import gpus
from ..model.history import History
from ..planning.runs import Blocked
from ..planning.trial import Trial

_ON_CPU = (
    "the job asked for a GPU and got the CPU, with torch.cuda.is_available() false: branches for a GPU did not run, "
    "and its draws came from the CPU's generator; gpu=True gives it a stand-in for one"
)
_STAND_IN = "the job {why}, so it got a stand-in for one, which computes on the CPU; gpu=True asks for that"


def with_a_gpu_if_needed(trial: Trial) -> tuple[Trial, list[str]]:
    """Also the notes on that. They are the cell's, and no check's."""
    why = None if "gpu" in trial.options.given else gpus.why_it_may_need_one(without := _telling_run(trial))
    if why and gpus.is_helped(without, (other := trial.with_gpu(True)).scout):
        return other, [_STAND_IN.format(why=why)]
    return trial, [_ON_CPU] * gpus.asked_for_a_gpu(trial.scout)


def _telling_run(trial: Trial) -> History:
    """Only a script saves in its first run."""
    if gpus.asked_for_a_gpu(trial.scout) and not trial.scout.is_script:
        with suppress(Blocked):
            return trial.reference.history
    return trial.scout
