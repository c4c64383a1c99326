"""The driver for the `Trainer` of transformers, which goes through its real `train()` and its real checkpoints.

A wrapper of `training_step` records the batches, and a callback offers checkpoints.
"""

from __future__ import annotations

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from ...disk import checkpoints
from ...patching.patches import patch
from ...sandbox.python_patches import patch_python
from ..group import wait_for_all
from ..job import Job
from ..recording.recorder import Recorder
from ..recording.scripts.batches import data_in, named_inputs
from .base import Driver, Rank

_NAME = f"{checkpoints.OUR_FILES}name"  # this file holds the name that the Trainer gave the checkpoint


def driver_for(made: Any) -> Driver | None:
    return Transformers(made) if isinstance(made, Trainer) else None


class Transformers(Driver):
    name = "transformers"
    is_sandboxed = True

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def run(self, rank: Rank) -> None:
        trainer, job, recorder = self._trainer, rank.job, rank.recorder
        recorder.facts.step_bound = trainer.args.max_steps > 0 or job.steps is not None
        trainer.args.output_dir = str(job.dir)
        trainer.args.push_to_hub = False
        trainer.args.report_to = []
        offers = _Offers(recorder, job)
        trainer.add_callback(offers)

        def record_and_step(training_step: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            # Callbacks never see the batch.
            with recorder.recording(inputs, offers.epoch) as reached, _watch_inputs(trainer.model, reached):
                return training_step(model, inputs, *args, **kwargs)

        patch(trainer, "training_step").around(record_and_step)
        recorder.noise.start_up()
        checkpoint = job.resume_from and str(_put_back(recorder, job))
        patch_python(rank.confine())
        trainer.train(resume_from_checkpoint=checkpoint)


def _watch_inputs(model: Any, reached: dict[str, Any]) -> ExitStack:
    """Fills `reached` with the inputs of the first forward call that has gradients on, until the result is closed.

    The model's children are hooked too, since a step may call a part of the model directly, such as its backbone.
    """

    def note(module: Any, args: Any, kwargs: Any) -> None:
        if torch.is_grad_enabled() and not reached and not torch.compiler.is_compiling():
            inputs = named_inputs(module, args, kwargs)
            non_scalars = {name: value for name, value in inputs.items() if getattr(value, "ndim", 1)}
            reached.update(data_in(non_scalars) or {})

    hooks = ExitStack()
    for module in (model, *model.children()):
        if not isinstance(module, torch.jit.ScriptModule):
            hooks.enter_context(module.register_forward_pre_hook(note, with_kwargs=True, prepend=True))
    return hooks


def _put_back(recorder: Recorder, job: Job) -> Path:
    """Copies the checkpoint to where the Trainer had saved it, since callbacks build that path themselves."""
    saved = recorder.folder.resume_from
    checkpoint = job.dir / (saved / _NAME).read_text()
    if job.rank == 0:
        recorder.ignores_file_reads = True
        checkpoints.put_back(recorder.folder)
        shutil.copytree(
            saved, checkpoint, ignore=shutil.ignore_patterns(f"{checkpoints.OUR_FILES}*"), dirs_exist_ok=True
        )
        recorder.ignores_file_reads = False
    wait_for_all()
    return checkpoint


class _Offers(TrainerCallback):  # type: ignore[misc]
    """Offers a checkpoint wherever `save_strategy` could write one."""

    def __init__(self, recorder: Recorder, job: Job) -> None:
        self.epoch = 0
        self._recorder, self._job = recorder, job
        self._folder: Path | None = None  # where our copy goes, while a save that we asked for is under way
        self._strategy: Any = None  # the user's `save_strategy`

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self.epoch = int(state.epoch or 0)
        self._strategy = args.save_strategy
        self._recorder.describe(more.get("train_dataloader"))
        self._recorder.watch_own_state(more.get("train_dataloader"))

    def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self._offer(args, state, control)
        if self._recorder.has_done_its_steps:
            control.should_training_stop = True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self.epoch += 1
        self._offer(args, state, control)

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if self._folder is None:
            return
        self._recorder.stop_tearing()
        wait_for_all()
        if self._job.rank == 0:  # job.resume_from is to be the checkpoint itself
            shutil.copytree(self._checkpoint(state), self._folder, symlinks=True, dirs_exist_ok=True)
            checkpoints.carry_along(self._recorder.folder, self._folder)
            (self._folder / _NAME).write_text(self._checkpoint(state).name)
        wait_for_all()
        self._recorder.saved()
        self._folder = None
        args.save_strategy = self._strategy

    def _offer(self, args: Any, state: Any, control: Any) -> None:
        self._folder = self._recorder.offer(self._checkpoint(state))
        if self._folder:
            control.should_save = True
            if args.save_strategy == "best":  # with this, the Trainer would overrule `should_save`
                args.save_strategy = type(args.save_strategy)("steps")

    def _checkpoint(self, state: Any) -> Path:
        return self._job.dir / f"checkpoint-{state.global_step}"
