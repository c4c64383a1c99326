"""Finds the checkpoints that a script has saved, for `{latest:...}` and `{number:...}`.

They lie in `{dir}`, or in the sandbox's layers if the script saves somewhere else. The paths here are those in a run's
home, where the files really are.
"""

from __future__ import annotations

import re
import stat
from collections.abc import Iterator
from pathlib import Path

from ..records.files import may_be_a_checkpoint, real_path
from ..records.sandbox import LAYERS
from . import snapshots
from .files import is_binary
from .layers import BYTECODE


def checkpoint_folders(output: Path, pattern: str) -> Iterator[Path]:
    """Yields the folders in which to look for `pattern`, in order.

    After `output` come the folders around each checkpoint file in the layers, newest first and from the inside out.
    """
    yield output
    home = output.parent
    entries = snapshots.walk(home, LAYERS, lambda folder, names: folder.endswith(BYTECODE))
    files = [path for path, status in entries.items() if stat.S_ISREG(status.st_mode) and may_be_a_checkpoint(path)]
    seen = set()
    for path in sorted(files, key=lambda path: entries[path].st_mtime_ns, reverse=True):
        is_text = entries[path].st_size and not is_binary(home / path)  # a kill can leave a checkpoint empty
        if Path(path).parent in seen or is_text:
            continue
        for folder in Path(path).parents[:-1]:
            # For `step*`, step-5/step.pt is a file of the checkpoint step-5.
            is_a_checkpoint = folder.match(pattern) and re.search(r"\d", folder.name)
            if folder not in seen and not is_a_checkpoint:
                yield home / folder
            seen.add(folder)


def as_the_job_sees(path: str, home: Path) -> str:
    """Turns a path in one of the layers into the one that the job wrote to. Any other text stays as it is."""
    within_home = path.removeprefix(f"{home}/")
    return real_path(within_home) if within_home.partition("/")[0] in LAYERS else path
