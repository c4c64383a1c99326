"""Lightning, under either import name, through its real `fit()` and `ckpt_path`."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from ...errors import UsageError
from ..containment.files import Diversion
from ..containment.services import is_from_tracker, no_uploads
from ..job import Job
from ..recorder import Recorder
from .base import Driver, Rank, comes_from

_FILE = "lightning.ckpt"


def driver_for(made: Any) -> Driver:
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise UsageError("for Lightning, return (trainer, module) or (trainer, module, datamodule)")
    return Lightning(*made)


class Lightning(Driver):
    name = "lightning"

    def __init__(self, trainer: Any, *fitted: Any) -> None:
        self._trainer, self._fitted = trainer, fitted
        self._package = "lightning.pytorch" if comes_from(trainer, "lightning.pytorch") else "pytorch_lightning"

    def run(self, rank: Rank) -> None:
        trainer, job, recorder = self._trainer, rank.job, rank.recorder
        self._refuse_other_ranks(job)
        recorder.facts.step_bound = trainer.max_steps > 0 or job.steps is not None
        if trainer.max_epochs is None and not recorder.facts.step_bound:
            trainer.fit_loop.max_epochs = recorder.plan.epochs  # Lightning would run a thousand
        diversion = Diversion(recorder.folder)
        self._replace_loggers(job)
        self._divert_checkpoints(job, diversion)
        # A Checkpoint callback is called when ModelCheckpoint is: after all the others.
        checkpoint = import_module(f"{self._package}.callbacks").Checkpoint
        trainer.callbacks.append(type("DataOrderCheckpoint", (_Offers, checkpoint), {})(recorder, job))
        recorder.noise.start_up()
        with diversion.in_force(), no_uploads():
            trainer.fit(*self._fitted, ckpt_path=job.resume_from and job.resume_from / _FILE)

    def _refuse_other_ranks(self, job: Job) -> None:
        trainer = self._trainer
        if trainer.world_size != job.world_size:
            raise UsageError(
                f"the cell has {job.world_size} rank(s) and the Lightning trainer {trainer.world_size}: "
                "pass accelerator='cpu', devices=job.world_size, or set ranks="
            )
        if type(trainer.strategy.launcher).__name__ == "_MultiProcessingLauncher" or (
            getattr(trainer.strategy, "_start_method", "popen") != "popen"
        ):
            raise UsageError("this Lightning strategy starts its own processes, and the ranks exist already: use 'ddp'")

    def _replace_loggers(self, job: Job) -> None:
        dummy = import_module(f"{self._package}.loggers.logger").DummyLogger
        silent = type("SilentLogger", (dummy,), {"save_dir": str(job.dir), "log_dir": str(job.dir)})
        self._trainer.loggers = [silent() for _ in self._trainer.loggers]

    def _divert_checkpoints(self, job: Job, diversion: Diversion) -> None:
        """By their paths, since a diversion does not see what goes to an object store."""
        trainer, connector = self._trainer, self._trainer._callback_connector
        attach, save = connector._attach_model_callbacks, trainer.save_checkpoint

        def attach_and_divert() -> None:
            attach()  # only now are the module's own callbacks there
            trainer.callbacks = [each for each in trainer.callbacks if not is_from_tracker(type(each))]
            for writer in (*trainer.callbacks, trainer.profiler):
                if isinstance(folder := vars(writer).get("dirpath"), str | os.PathLike):
                    writer.dirpath = type(folder)(diversion.place_for(folder))  # type: ignore[call-arg]

        def save_diverted(filepath: Any, *args: Any, **kwargs: Any) -> None:
            save(diversion.place_for(filepath), *args, **kwargs)

        trainer._default_root_dir = str(job.dir)
        connector._attach_model_callbacks, trainer.save_checkpoint = attach_and_divert, save_diverted


class _Offers:
    """Offers a checkpoint wherever ModelCheckpoint could write one."""

    def __init__(self, recorder: Recorder, job: Job) -> None:
        self._recorder, self._job = recorder, job
        self._step_before = 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._recorder.describe(trainer.train_dataloader)
        self._recorder.watch_own_state(trainer.train_dataloader)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._step_before = trainer.global_step
        self._recorder.record(batch, trainer.current_epoch)

    def on_train_batch_end(self, trainer: Any, *rest: Any) -> None:
        if trainer.global_step != self._step_before:  # not while gradients accumulate
            self.on_train_epoch_end(trainer)
            if self._job.steps and self._recorder.earlier + self._recorder.position >= self._job.steps:
                trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Any, *rest: Any) -> None:
        self._recorder.checkpoint(lambda folder: trainer.save_checkpoint(folder / _FILE))
