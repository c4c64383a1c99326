"""A real restart finds its trainer's folders as they were, with whatever callbacks keep beside a checkpoint."""

import shutil
from pathlib import Path

from ...disk.checkpoints import OUR_FILES
from ...disk.journal import RunFolder

_CHECKPOINTS = shutil.ignore_patterns("checkpoint-[0-9]*", "*.ckpt")


def carry_along(run: RunFolder, checkpoint: Path) -> None:
    for folder in filter(Path.exists, (run.output, run.diverted)):
        shutil.copytree(
            folder, checkpoint / f"{OUR_FILES}{folder.name}", ignore=_CHECKPOINTS, ignore_dangling_symlinks=True
        )


def put_back(run: RunFolder) -> None:
    for folder in (run.output, run.diverted):
        if (kept := run.resume_from / f"{OUR_FILES}{folder.name}").exists():
            shutil.copytree(kept, folder, dirs_exist_ok=True)
