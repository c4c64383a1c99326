"""Cleans up when a scheduler ends the whole job. Slurm and systemd send SIGTERM to every process at once.

While a cell runs, the main process cleans up and then dies of the signal. At other times it dies at once, so the fork
servers outlive the signal, notice that it is gone, and clean up in its place.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = {signal.SIGTERM, signal.SIGHUP}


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
