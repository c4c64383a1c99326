"""The `Trainer` of transformers, through its real `train()` and its real checkpoints."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch.distributed as dist
from transformers import Trainer, TrainerCallback

from ..containment.files import Diversion
from ..containment.services import no_uploads
from ..job import Job
from ..recorder import Recorder
from .base import Driver, Rank


def driver_for(made: Any) -> Driver | None:
    return Transformers(made) if isinstance(made, Trainer) else None


class Transformers(Driver):
    name = "transformers"

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def run(self, rank: Rank) -> None:
        trainer, job, recorder = self._trainer, rank.job, rank.recorder
        recorder.facts.step_bound = trainer.args.max_steps > 0 or job.steps is not None
        trainer.args.output_dir, trainer.args.push_to_hub, trainer.args.report_to = str(job.dir), False, []
        offers = _Offers(recorder, job)
        trainer.add_callback(offers)
        training_step = trainer.training_step

        def record_and_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            recorder.record(inputs, offers.epoch)  # callbacks never see the batch
            return training_step(model, inputs, *args, **kwargs)

        trainer.training_step = record_and_step
        recorder.noise.start_up()
        with Diversion(recorder.folder).in_force(), no_uploads():
            trainer.train(resume_from_checkpoint=job.resume_from and str(_checkpoint_in(job.resume_from)))


def _checkpoint_in(folder: Path) -> Path:
    """A save that was cut short still lies where the Trainer began it."""
    return next(folder.glob("checkpoint-*"), folder)


class _Offers(TrainerCallback):  # type: ignore[misc]
    """Offers a checkpoint wherever `save_strategy` could write one."""

    def __init__(self, recorder: Recorder, job: Job) -> None:
        self.epoch = 0
        self._recorder, self._job = recorder, job
        self._folder: Path | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self.epoch = int(state.epoch or 0)
        self._recorder.describe(more.get("train_dataloader"))
        self._recorder.watch_own_state(more.get("train_dataloader"))

    def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self._offer(args, control)
        if self._job.steps and self._recorder.earlier + self._recorder.position >= self._job.steps:
            control.should_training_stop = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self.epoch += 1
        self._offer(args, control)

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if self._folder is None:
            return
        self._recorder.stop_tearing()
        dist.barrier()
        if self._job.rank == 0:  # so that job.resume_from is the checkpoint itself
            for checkpoint in list(self._folder.glob("checkpoint-*")):
                for written in list(checkpoint.iterdir()):
                    written.rename(self._folder / written.name)
                checkpoint.rmdir()
        self._recorder.saved()
        self._folder, args.output_dir = None, str(self._job.dir)

    def _offer(self, args: Any, control: Any) -> None:
        self._folder = self._recorder.offer()
        args.output_dir = str(self._folder or self._job.dir)
        control.should_save = control.should_save or self._folder is not None
