"""Lightning, under either import name, through its real `fit()` and `ckpt_path`."""

from __future__ import annotations

import os
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...patching.patches import patch
from ...sandbox.bounds import Bounds
from ...sandbox.python_patches import patch_python
from ...sandbox.trackers import is_from_tracker
from ..group import wait_for_all
from ..job import Job
from ..recording.recorder import Recorder
from . import trainer_output
from .base import Driver, Rank, comes_from

_FILE = "lightning.ckpt"


def driver_for(made: Any) -> Driver:
    if not isinstance(made, tuple | list) or len(made) < 2:
        raise UsageError("for Lightning, return (trainer, module) or (trainer, module, datamodule)")
    return Lightning(*made)


class Lightning(Driver):
    name = "lightning"
    is_sandboxed = True

    def __init__(self, trainer: Any, *fitted: Any) -> None:
        """The arguments of `fit`, of which the last may be a dict of its keywords."""
        has_keywords = isinstance(fitted[-1], dict) and fitted[-1].keys() <= signature(trainer.fit).parameters.keys()
        self._trainer = trainer
        self._fitted = fitted[:-1] if has_keywords else fitted
        self._keywords = fitted[-1] if has_keywords else {}
        self._package = "lightning.pytorch" if comes_from(trainer, "lightning.pytorch") else "pytorch_lightning"

    def run(self, rank: Rank) -> None:
        trainer, job, recorder = self._trainer, rank.job, rank.recorder
        self._refuse_other_ranks(job)
        recorder.facts.step_bound = trainer.max_steps > 0 or job.steps is not None
        if trainer.max_epochs is None and not recorder.facts.step_bound:
            trainer.fit_loop.max_epochs = recorder.plan.epochs  # Lightning would run a thousand
        bounds = rank.bounds()
        self._replace_loggers(job)
        self._divert_checkpoints(job, bounds)
        # A Checkpoint callback is called when ModelCheckpoint is: after all the others.
        callbacks = import_module(f"{self._package}.callbacks")
        offers = type("DataOrderCheckpoint", (_Offers, callbacks.Checkpoint), {})(recorder, job, callbacks)
        trainer.callbacks.append(offers)
        if "dataloader_iter" in signature(self._fitted[0].training_step).parameters:
            self._record_fetches(recorder)
            offers.records = False
        recorder.noise.start_up()
        keywords = self._keywords
        if job.resume_from:
            keywords = {**keywords, "ckpt_path": job.resume_from / _FILE}
            if job.rank == 0:
                trainer_output.put_back(recorder.folder)
            wait_for_all()
        patch_python(rank.confine())
        trainer.fit(*self._fitted, **keywords)

    def _record_fetches(self, recorder: Recorder) -> None:
        """Such a step fetches its own batches, after the hook that would show them."""
        trainer = self._trainer

        def fetch_and_record(fetch: Any, iterator: Any) -> Any:
            fetched = fetch(iterator)
            if trainer.training:
                recorder.record(fetched[0], trainer.current_epoch)
            return fetched

        patch(f"{self._package}.loops.fetchers:_DataFetcherWrapper", "__next__").around(fetch_and_record)

    def _refuse_other_ranks(self, job: Job) -> None:
        trainer = self._trainer
        if (devices := trainer.num_devices * trainer.num_nodes) != job.world_size:
            raise UsageError(
                f"the cell has {job.world_size} rank(s) and the Lightning trainer {devices}: "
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

    def _divert_checkpoints(self, job: Job, bounds: Bounds) -> None:
        """By their paths, since the sandbox does not see what goes to an object store."""
        trainer = self._trainer

        def divert_callbacks() -> None:
            trainer.callbacks = [each for each in trainer.callbacks if not is_from_tracker(type(each))]
            for writer in (*trainer.callbacks, trainer.profiler):
                if isinstance(folder := vars(writer).get("dirpath"), str | os.PathLike):
                    writer.dirpath = type(folder)(bounds.place_for(folder))  # type: ignore[call-arg]

        def save_diverted(save: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
            save(bounds.place_for(filepath), *args, **kwargs)

        trainer._default_root_dir = str(job.dir)
        patch(trainer._callback_connector, "_attach_model_callbacks").after(divert_callbacks)  # the module's own too
        patch(trainer, "save_checkpoint").around(save_diverted)


class _Offers:
    """Offers a checkpoint wherever ModelCheckpoint could write one."""

    def __init__(self, recorder: Recorder, job: Job, callbacks: Any) -> None:
        self._recorder, self._job, self._saver = recorder, job, callbacks.ModelCheckpoint
        self._step_before = 0
        self._validated_at: int | None = None
        self.records = True

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._recorder.describe(trainer.train_dataloader)
        self._recorder.watch_own_state(trainer.train_dataloader)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._step_before = trainer.global_step
        if self.records:
            self._recorder.record(batch, trainer.current_epoch)

    def on_train_batch_end(self, trainer: Any, *rest: Any) -> None:
        if trainer.global_step != self._step_before:  # not while gradients accumulate
            self._offer(trainer)
            if self._recorder.has_done_its_steps:
                trainer.should_stop = True

    def on_validation_end(self, trainer: Any, *rest: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not all(self._save_at_epoch_end(trainer)):
            self._validated_at = self._recorder.position
            self._offer(trainer)
            self._recorder.call_it_usual()

    def on_train_epoch_end(self, trainer: Any, *rest: Any) -> None:
        if self._validated_at != self._recorder.position or any(self._save_at_epoch_end(trainer)):
            self._offer(trainer)

    def _save_at_epoch_end(self, trainer: Any) -> list[bool]:
        """For each ModelCheckpoint. One that does not, saves after a validation."""
        savers = [each for each in trainer.callbacks if isinstance(each, self._saver)] or [self._saver()]
        return [each._should_save_on_train_epoch_end(trainer) for each in savers]

    def _offer(self, trainer: Any) -> None:
        def save(folder: Path) -> None:
            trainer.save_checkpoint(folder / _FILE)  # which ends in a barrier
            self._recorder.stop_tearing()
            if self._job.rank == 0:
                trainer_output.carry_along(self._recorder.folder, folder)

        self._recorder.checkpoint(save)
