"""Ends processes that we started, with all that they started."""

from collections.abc import Iterable
from contextlib import suppress

import psutil

from . import waits

# These free shared memory once their clients are gone, and then exit by themselves.
_JANITORS = ("multiprocessing.resource_tracker", "torch_shm_manager")


def descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children(recursive=True)
    return []


def kill(processes: Iterable[psutil.Process]) -> None:
    """Kills these processes, except for the helpers that still have to free shared memory."""
    for process in processes:
        with suppress(psutil.Error):
            if not any(janitor in " ".join(process.cmdline()) for janitor in _JANITORS):
                process.kill()


def kill_trees(roots: Iterable[psutil.Process]) -> None:
    kill([member for root in roots for member in (root, *descendants(root))])


def end_own_descendants() -> None:
    """Kills all descendants of this process. The shared-memory helpers get some seconds to exit by themselves."""
    while left := descendants(psutil.Process()):  # again, in case one forked meanwhile
        kill(left)
        _, still_alive = psutil.wait_procs(left, timeout=waits.FOR_JANITORS)
        for process in still_alive:
            with suppress(psutil.Error):
                process.kill()
