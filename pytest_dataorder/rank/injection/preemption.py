"""Signals a rank, perhaps with all its processes, as a cluster's scheduler does."""

import subprocess
import sys
import threading
from contextlib import suppress
from signal import default_int_handler, getsignal

import psutil

from .. import waits

_SEND = """\
import contextlib, os, sys
for pid in sys.argv[2:]:
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid), int(sys.argv[1]))
"""


def has_handler(signal: int) -> bool:
    return callable(handler := getsignal(signal)) and handler is not default_int_handler


def signal_the_rank(signal: int, *, with_workers: bool) -> None:
    # From another process: a loader worker takes a SIGTERM from its parent for an orderly end.
    rank = psutil.Process()
    workers = rank.children(recursive=True) if with_workers else []
    pids = [each.pid for each in (rank, *workers)]
    threads = set(threading.enumerate())
    subprocess.Popen([sys.executable, "-I", "-S", "-c", _SEND, *map(str, (int(signal), *pids))]).wait()
    # So that the rank learns of dead workers at the same point each time.
    waits.wait_until(lambda: all(map(_has_taken_it, workers)), waits.FOR_A_SIGNAL)
    # A handler may act through a timer, as that of transformers does. A tiny job would be done before it fires.
    for thread in set(threading.enumerate()) - threads:
        thread.join(waits.FOR_A_SIGNAL)


def _has_taken_it(worker: psutil.Process) -> bool:
    """A signal wakes a process, which then dies with all its threads, or goes back to sleep."""
    with suppress(psutil.NoSuchProcess):
        status = worker.status()
        return status == psutil.STATUS_SLEEPING or (status == psutil.STATUS_ZOMBIE and worker.num_threads() == 1)
    return True
