"""The driver for a Lightning trainer, from either `lightning.pytorch` or `pytorch_lightning`.

It calls the real `fit()` and resumes through `ckpt_path`. A callback records the batches and offers checkpoints.
"""

from __future__ import annotations

import os
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from ...disk import checkpoints
from ...errors import UsageError
from ...patching.patches import patch
from ...records.words import count
from ...sandbox.bounds import Bounds
from ...sandbox.python_patches import patch_python
from ...sandbox.services import is_from_tracker
from ..group import wait_for_all
from ..job import Job
from ..recording.recorder import Recorder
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
        """`fitted` holds the arguments of `fit`. The last may be a dict of its keyword arguments."""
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
        self._redirect_checkpoints(job, bounds)
        # A Checkpoint callback is called when ModelCheckpoint is: after all the others.
        callbacks = import_module(f"{self._package}.callbacks")
        callback_class = type("DataOrderCheckpoint", (_Offers, callbacks.Checkpoint), {})
        offers = callback_class(recorder, job, callbacks)
        trainer.callbacks.append(offers)
        if "dataloader_iter" in signature(self._fitted[0].training_step).parameters:
            self._record_fetches(recorder)
            offers.records = False
        recorder.noise.start_up()
        keywords = self._keywords
        if job.resume_from:
            keywords = {**keywords, "ckpt_path": job.resume_from / _FILE}
            if job.rank == 0:
                checkpoints.put_back(recorder.folder)
            wait_for_all()
        patch_python(rank.confine())
        trainer.fit(*self._fitted, **keywords)

    def _record_fetches(self, recorder: Recorder) -> None:
        """Records batches as they are fetched, for a `training_step` that takes `dataloader_iter`.

        Such a step fetches its own batches, after the Lightning hook that would show them.
        """
        trainer = self._trainer

        def fetch_and_record(fetch: Any, iterator: Any) -> Any:
            fetched = fetch(iterator)
            if trainer.training:
                recorder.record(fetched[0], trainer.current_epoch)
            return fetched

        patch(f"{self._package}.loops.fetchers:_DataFetcherWrapper", "__next__").around(fetch_and_record)

    def _refuse_other_ranks(self, job: Job) -> None:
        """Raises `UsageError` if the trainer wants another number of ranks than the cell has, or starts its own."""
        trainer = self._trainer
        devices = trainer.num_devices * trainer.num_nodes
        if devices != job.world_size:
            raise UsageError(
                f"the test has {count(job.world_size, 'rank')}, and the Lightning trainer {devices}: "
                "pass accelerator='cpu', devices=job.world_size, or set ranks="
            )
        if type(trainer.strategy.launcher).__name__ == "_MultiProcessingLauncher" or (
            getattr(trainer.strategy, "_start_method", "popen") != "popen"
        ):
            raise UsageError("this Lightning strategy starts its own processes, and the ranks exist already: use 'ddp'")

    def _replace_loggers(self, job: Job) -> None:
        """Replaces each logger with one that logs nothing, and whose folder is the job's."""
        dummy = import_module(f"{self._package}.loggers.logger").DummyLogger
        silent = type("SilentLogger", (dummy,), {"save_dir": str(job.dir), "log_dir": str(job.dir)})
        self._trainer.loggers = [silent() for _ in self._trainer.loggers]

    def _redirect_checkpoints(self, job: Job, bounds: Bounds) -> None:
        """Redirects the paths that the trainer and its callbacks write to, and drops experiment trackers' callbacks.

        We change the paths themselves, since the sandbox does not see what goes to an object store.
        """
        trainer = self._trainer

        def redirect_callbacks() -> None:
            trainer.callbacks = [callback for callback in trainer.callbacks if not is_from_tracker(type(callback))]
            for writer in (*trainer.callbacks, trainer.profiler):
                folder = vars(writer).get("dirpath")
                if isinstance(folder, str | os.PathLike):
                    writer.dirpath = type(folder)(bounds.place_for(folder))  # type: ignore[call-arg]

        def save_redirected(save: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
            save(bounds.place_for(filepath), *args, **kwargs)

        trainer._default_root_dir = str(job.dir)
        patch(trainer._callback_connector, "_attach_model_callbacks").after(redirect_callbacks)  # includes the module's
        patch(trainer, "save_checkpoint").around(save_redirected)


class _Offers:
    """A Lightning callback that records each batch, and offers a checkpoint wherever ModelCheckpoint could save.

    Its base class is added at run time, because that depends on which package the trainer comes from.
    """

    def __init__(self, recorder: Recorder, job: Job, callbacks: Any) -> None:
        self._recorder = recorder
        self._job = job
        self._saver = callbacks.ModelCheckpoint
        self._step_before = 0
        self._validated_at: int | None = None
        self.records = True  # False if batches are recorded as they are fetched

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
            self._recorder.mark_offer_as_scheduled()

    def on_train_epoch_end(self, trainer: Any, *rest: Any) -> None:
        if self._validated_at != self._recorder.position or any(self._save_at_epoch_end(trainer)):
            self._offer(trainer)

    def _save_at_epoch_end(self, trainer: Any) -> list[bool]:
        """Tells for each ModelCheckpoint whether it saves at the end of an epoch. If not, it saves after validation."""
        savers = [callback for callback in trainer.callbacks if isinstance(callback, self._saver)] or [self._saver()]
        return [saver._should_save_on_train_epoch_end(trainer) for saver in savers]

    def _offer(self, trainer: Any) -> None:
        def save(folder: Path) -> None:
            trainer.save_checkpoint(folder / _FILE)  # which ends in a barrier
            self._recorder.stop_tearing()
            if self._job.rank == 0:
                checkpoints.carry_along(self._recorder.folder, folder)

        self._recorder.checkpoint(save)
