"""Signals a rank and all its processes, as a cluster's scheduler does."""

import subprocess
import sys
import threading
import time

import psutil

_SEND = """\
import contextlib, os, sys
for pid in sys.argv[2:]:
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(pid), int(sys.argv[1]))
"""
_TIMER_SECONDS = 5
_DYING_SECONDS = 0.1  # so that the rank learns of dead workers at the same point each time


def signal_the_rank(signal: int) -> None:
    # From another process: a loader worker takes a SIGTERM from its parent for an orderly end.
    rank = psutil.Process()
    pids = [each.pid for each in (rank, *rank.children(recursive=True))]
    threads = set(threading.enumerate())
    subprocess.Popen([sys.executable, "-I", "-S", "-c", _SEND, *map(str, (int(signal), *pids))]).wait()
    if len(pids) > 1:
        time.sleep(_DYING_SECONDS)
    # A handler may act through a timer, as that of transformers does. A tiny job would be done before it fires.
    for thread in set(threading.enumerate()) - threads:
        thread.join(_TIMER_SECONDS)
