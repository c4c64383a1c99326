"""Turns the stand-in for GPUs on for a job that needs it, unless `gpu` was given."""

from __future__ import annotations

from contextlib import suppress

from ..compare import gpus
from ..model.history import History
from ..model.warnings import CheckWarning, GotSimulatedGpu, RanOnCpu
from ..planning.runs import Blocked
from ..planning.trial import Trial


def with_a_gpu_if_needed(trial: Trial) -> tuple[Trial, list[CheckWarning]]:
    """Also the warnings on that. They are the cell's, and no check's."""
    why = None if "gpu" in trial.options.given else gpus.why_it_may_need_one(without := _telling_run(trial))
    if why and gpus.is_helped(without, (other := trial.with_gpu(True)).scout):
        return other, [GotSimulatedGpu(why)]
    if gpus.asked_for_a_gpu(trial.scout):
        return trial, [RanOnCpu()]
    return trial, []


def _telling_run(trial: Trial) -> History:
    """Only a script saves in its first run."""
    if gpus.asked_for_a_gpu(trial.scout) and not trial.scout.is_script:
        with suppress(Blocked):
            return trial.reference.history
    return trial.scout
