"""Ends the processes that we started, with all that they started, also when a scheduler ends the whole job.

Slurm and systemd send SIGTERM to every process at once. While a cell runs, the main process cleans up and then dies of
the signal. At other times it dies at once, so the fork servers outlive the signal, notice that it is gone, and clean up
in its place.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

from . import waits

# These free shared memory once their clients are gone, and then exit by themselves.
_JANITORS = ("multiprocessing.resource_tracker", "torch_shm_manager")

_SIGNALS = {signal.SIGTERM, signal.SIGHUP}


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


@contextmanager
def cleaning_up_first(clean_up: Callable[[], None]) -> Iterator[None]:
    """In this block, SIGTERM and SIGHUP call `clean_up` before they end the process.

    A signal for which the user's code has a handler is left to that handler.
    """
    pid = os.getpid()

    def clean_up_and_die(number: int, frame: object) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
            if os.getpid() == pid:
                clean_up()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            os.kill(os.getpid(), number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    handled = [number for number in _SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, clean_up_and_die)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def held_back() -> Iterator[None]:
    """A process that is started in this block keeps the signals blocked, until it calls `let_through`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def let_through() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
