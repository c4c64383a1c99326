"""Makes a saved checkpoint self-contained, so that it can be copied and a restart finds all that it needs.

`settle_links` deals with symbolic links. `carry_along` stores a trainer's output folders in the checkpoint, and
`put_back` restores them. A real restart finds those folders as they were, with whatever callbacks keep in them.
"""

import os
import shutil
from pathlib import Path

from . import layers
from .journal import RunFolder

OUR_FILES = ".dataorder-"  # the prefix of the files that our drivers add to a checkpoint

_LEFT_OUT = shutil.ignore_patterns("checkpoint-[0-9]*", "*.ckpt", layers.BYTECODE)


def settle_links(checkpoint: Path) -> None:
    """Makes links within the checkpoint relative, and replaces those that lead out with a copy of their target.

    A link stays a link if its target is missing, or is a folder that contains the checkpoint.
    """
    checkpoint = checkpoint.resolve()
    links = [path for path in _entries(checkpoint) if path.is_symlink()]
    for link in links:
        target = Path(os.path.realpath(link))
        link.unlink()
        if target.is_relative_to(checkpoint):
            link.symlink_to(os.path.relpath(target, link.parent))
        elif target.is_file():
            shutil.copy2(target, link)
        elif target.is_dir() and not checkpoint.is_relative_to(target):
            shutil.copytree(target, link, symlinks=True)
        else:
            link.symlink_to(target)


def _entries(root: Path) -> list[Path]:
    entries = []
    for folder, subfolders, files in os.walk(root):
        entries += [Path(folder, name) for name in (*subfolders, *files)]
    return entries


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
