"""Sandboxes each Python process that a job starts, and watches it once it imports torch.

The sandbox's `sitecustomize` calls `start_up` as such a Python starts. Most imports wait until they are needed.
"""

import os
import sys
from pathlib import Path

from ..patching.patches import after_import
from ..records.launch_command import PLACE_VARIABLE, of_several_machines
from ..sandbox.python_patches import RUN_VARIABLE, sandbox_a_child


def start_up() -> None:
    sandbox_a_child()
    _correct_its_place()
    if run := os.environ.get(RUN_VARIABLE):
        after_import("torch", lambda torch: _attach(run))


def _correct_its_place() -> None:
    """In a rank that the command's own torchrun has started: undoes what we changed in that torchrun's settings."""
    if PLACE_VARIABLE in os.environ and "TORCHELASTIC_RUN_ID" in os.environ:
        restarts, ranks_per_machine = os.environ.pop(PLACE_VARIABLE).split()
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        os.environ.update(of_several_machines(rank, ranks, int(ranks_per_machine)), TORCHELASTIC_RESTART_COUNT=restarts)


def _attach(run: str) -> None:
    """Watches this process as a possible rank if the command runs as it is, or else only for signs of training."""
    try:
        from ..disk.journal import RunFolder

        config, folder = RunFolder.opened(Path(run))
        if config.launching.is_hosted:
            from .external_rank import ExternalRank

            ExternalRank(config, folder)
        else:
            from .own_ranks import detect_own_ranks

            detect_own_ranks(folder)
    except ModuleNotFoundError as error:
        sys.exit(f"{sys.executable} cannot be watched without {error.name}: install pytest-dataorder there")
