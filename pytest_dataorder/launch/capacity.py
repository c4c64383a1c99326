"""Finds out what this machine can do, for the launcher.

Its cores and free memory, or those of the container, decide how many processes may run at once. Its kernel decides how
far the sandbox can protect the user's files.
"""

import math
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import psutil

from ..disk.files import remove_tree
from ..records.plan import Plan
from ..records.sandbox import Confinement
from ..sandbox import landlock
from . import cleanup, container, waits
from .environment import entry_command

_PER_CORE = 3  # a short run spends much of its time waiting for its peers


@cache
def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, container.cores()))


def xdist_workers() -> int:
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))


def slots(memory_per_rank: int) -> int:
    """Returns how many processes this pytest may run: its share of the cores, limited by half the free memory."""
    by_memory = min(psutil.virtual_memory().available, container.free_memory()) // 2 // max(1, memory_per_rank)
    return max(1, min(_PER_CORE * cores(), int(by_memory)) // xdist_workers())


def cost(plan: Plan, ranks: int) -> int:
    """Returns how many slots this many ranks of a plan take."""
    return ranks * max(1, plan.workers)


def slowdown(plan: Plan) -> float:
    """Returns the factor by which an epoch may take longer because the ranks have to share cores."""
    processes = plan.ranks if plan.collectives else _PER_CORE
    return max(1, processes * xdist_workers() / cores())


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
    with cleanup.held_back():  # a probe that outlived us would make its folders again
        trial_folder = tempfile.mkdtemp(prefix="probe-", dir=folder)
        command = entry_command("probe", trial_folder)
        try:
            probe = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=waits.FOR_THE_PROBE)
        except subprocess.TimeoutExpired:
            return False
        finally:
            remove_tree(trial_folder)
    return probe.returncode == 0
