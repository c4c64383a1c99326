"""Finds out how far this machine's kernel can protect the user's files."""

import subprocess
import sys
import tempfile
from pathlib import Path

from ..disk.files import remove_tree
from ..records.sandbox import Confinement
from ..sandbox import landlock
from . import waits
from .environment import entry_command


def best_confinement(folder: Path, *, is_one_machine: bool) -> Confinement:
    """Returns the strongest protection that works here. `folder` is where the runs will lie.

    Ranks on several machines cannot share an overlay mount.
    """
    if sys.platform == "linux" and is_one_machine and _overlay_works(folder):
        return "overlay"
    if landlock.version() >= landlock.VERSION_FOR_A_JOB:
        return "landlock"
    return "none"


def _overlay_works(folder: Path) -> bool:
    trial_folder = tempfile.mkdtemp(prefix="probe-", dir=folder)
    command = entry_command("probe", trial_folder)
    try:
        probe = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=waits.FOR_THE_PROBE)
    except subprocess.TimeoutExpired:
        return False
    finally:
        remove_tree(trial_folder)
    return probe.returncode == 0
