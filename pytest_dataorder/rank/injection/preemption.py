"""Sends a signal to this rank, as a cluster's scheduler does when it preempts a job.

`ScriptWatch` calls this at the batch that the plan names.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from signal import default_int_handler, getsignal
from signal import signal as set_handler

import psutil

from ...records.launch_command import COMMAND_VARIABLE
from .. import waits

_SEND = """\
import contextlib, os, sys
for pid in sys.argv[2:]:
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid), int(sys.argv[1]))
"""


def has_handler(signal: int) -> bool:
    """True if the job has installed a Python handler of its own for this signal."""
    handler = getsignal(signal)
    return callable(handler) and handler is not default_int_handler


def signal_the_rank(signal: int, *, with_workers: bool) -> None:
    """Signals this process, and with `with_workers` all its descendants. Then waits for the signal to take effect."""
    rank = psutil.Process()
    workers = rank.children(recursive=True) if with_workers else []
    pids = [process.pid for process in (rank, *workers)]
    earlier_threads = set(threading.enumerate())
    # Another process has to send it, because a DataLoader worker treats a SIGTERM from its parent as an orderly end.
    subprocess.Popen([sys.executable, "-I", "-S", "-c", _SEND, *map(str, (int(signal), *pids))]).wait()
    # Wait for the workers, so that the rank learns of dead workers at the same point each time.
    waits.wait_until(lambda: all(map(_has_taken_it, workers)), waits.FOR_A_SIGNAL)
    # A handler may act through a timer, as that of transformers does. A tiny job would be done before it fires.
    for thread in set(threading.enumerate()) - earlier_threads:
        thread.join(waits.FOR_A_SIGNAL)


def listen_for(signal: int) -> list[int]:
    """Replaces the job's handler, and returns a list to which each arrival of the signal is added."""
    arrivals: list[int] = []
    set_handler(signal, lambda number, frame: arrivals.append(number))
    return arrivals


def arrives_from_the_top(signal: int, arrivals: list[int]) -> bool:
    """Signals the process that the command started as. True if that passes the signal on, and then waits for us.

    A container ends with its top process, so one that leaves at once cuts the job's save short.
    """
    host = int(os.environ[COMMAND_VARIABLE])
    rank = psutil.Process()
    top = next(process for process in (rank, *rank.parents()) if process.ppid() == host)
    top.send_signal(signal)
    waits.wait_until(lambda: arrivals or _has_ended(top), waits.FOR_A_SIGNAL)
    return bool(arrivals) and not waits.wait_until(lambda: _has_ended(top), waits.FOR_A_SHELL_TO_LEAVE)


def _has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def _has_taken_it(worker: psutil.Process) -> bool:
    """True once a worker that the signal woke has died with all its threads, or has gone back to sleep."""
    with suppress(psutil.NoSuchProcess):
        status = worker.status()
        return status == psutil.STATUS_SLEEPING or (status == psutil.STATUS_ZOMBIE and worker.num_threads() == 1)
    return True
