"""A checkpoint has to stand on its own, although it may hold links."""

import os
import shutil
from pathlib import Path

OUR_FILES = ".dataorder-"  # how the names of the standard loop's own files begin


def settle_links(checkpoint: Path) -> None:
    """A link within the checkpoint becomes relative. One that leads out becomes a copy of what is there now."""
    checkpoint = checkpoint.resolve()
    for link in [path for path in _entries(checkpoint) if path.is_symlink()]:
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
    return [Path(folder, name) for folder, folders, files in os.walk(root) for name in (*folders, *files)]
