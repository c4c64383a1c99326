"""Stores a trainer's output folders in a checkpoint, and restores them for a restart.

A real restart finds those folders as they were, with whatever callbacks keep beside a checkpoint. The drivers for
Lightning and transformers use this.
"""

import shutil
from pathlib import Path

from ...disk import layers
from ...disk.checkpoints import OUR_FILES
from ...disk.journal import RunFolder

_LEFT_OUT = shutil.ignore_patterns("checkpoint-[0-9]*", "*.ckpt", layers.BYTECODE)


def carry_along(run: RunFolder, checkpoint: Path) -> None:
    """Copies what the run has written into the checkpoint, except for the trainer's other checkpoints."""
    for folder in filter(Path.exists, (run.output, run.diverted, run.overlay)):
        shutil.copytree(
            folder,
            checkpoint / f"{OUR_FILES}{folder.name}",
            ignore=_LEFT_OUT,
            ignore_dangling_symlinks=True,
            copy_function=layers.copy_file,
        )


def put_back(run: RunFolder) -> None:
    """Restores the folders that `carry_along` stored.

    Call it before the rank is sandboxed, since an overlay's upper layer must not change once it is mounted.
    """
    for folder in (run.output, run.diverted, run.overlay):
        kept = run.resume_from / f"{OUR_FILES}{folder.name}"
        if kept.exists():
            shutil.copytree(kept, folder, dirs_exist_ok=True, copy_function=layers.copy_file)
