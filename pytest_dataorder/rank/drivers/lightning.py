"""Lightning, under either import name, through its real `fit()` and `ckpt_path`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...errors import UsageError

if TYPE_CHECKING:
    from ..job import Job
    from ..recorder import Recorder

_FILE = "lightning.ckpt"


def fit(package: str, made: Any, recorder: Recorder, job: Job) -> None:
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        raise UsageError("for Lightning, return (trainer, module) or (trainer, module, datamodule)")
    trainer, *fitted = made
    if trainer.world_size != job.world_size:
        raise UsageError(
            f"the cell has {job.world_size} rank(s) and the Lightning trainer {trainer.world_size}: "
            "pass accelerator='cpu', devices=job.world_size, or set ranks="
        )
    if type(trainer.strategy.launcher).__name__ == "_MultiProcessingLauncher" or (
        getattr(trainer.strategy, "_start_method", "popen") != "popen"
    ):
        raise UsageError("this Lightning strategy starts its own processes, and the ranks exist already: use 'ddp'")
    recorder.facts.driver = "lightning"
    recorder.facts.step_bound = trainer.max_steps > 0 or job.steps is not None
    if trainer.max_epochs is None and not recorder.facts.step_bound:
        trainer.fit_loop.max_epochs = recorder.plan.epochs  # Lightning would run a thousand
    # Logs and the trainer's own checkpoints would pile up in the project, or be uploaded.
    trainer._default_root_dir = str(job.dir)
    trainer.loggers = [import_module(f"{package}.loggers.logger").DummyLogger() for _ in trainer.loggers[:1]]
    # A Checkpoint callback is called when ModelCheckpoint is: after all the others.
    callback = type("DataOrderCheckpoint", (_Offers, import_module(f"{package}.callbacks").Checkpoint), {})
    trainer.callbacks.append(callback(recorder, job))
    recorder.noise.start_up()
    trainer.fit(*fitted, ckpt_path=job.resume_from and job.resume_from / _FILE)


class _Offers:
    """Offers a checkpoint wherever ModelCheckpoint could write one."""

    def __init__(self, recorder: Recorder, job: Job) -> None:
        self._recorder, self._job = recorder, job
        self._step_before = 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._recorder.describe(trainer.train_dataloader)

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
