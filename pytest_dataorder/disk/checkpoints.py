"""Makes a saved checkpoint self-contained, so that it can be copied although it holds symbolic links."""

import os
import shutil
from pathlib import Path

OUR_FILES = ".dataorder-"  # the prefix of the files that our drivers add to a checkpoint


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
