"""The times for which a rank waits, in seconds, each with its reason.

Each wait is for an event, and its limit applies only if that event never comes.
"""

import time
from collections.abc import Callable
from typing import NoReturn

POLL = 0.0005  # ranks meet at every batch, so a longer nap would add up
FOR_THE_GROUP = 86_400  # in effect no limit, since the launcher decides what is a hang
FOR_LOCKSTEP = 15  # after this long, the ranks evidently take no steps together
FOR_OTHER_SAVES = 2  # other ranks may be waiting for this one in a way that no hook sees, such as by polling a file
FOR_A_SIGNAL = 5  # for a signal to act on the workers, or through a timer that its handler started
FOR_A_SHELL_TO_LEAVE = 0.5  # a shell that passes a signal on and does not wait again is gone well within this
FOR_A_WRITER = 2  # counted from a saving thread's last write; one that is busy for longer is doing other work
WRITER_QUIET = 0.05  # no event tells that another process has finished a save, or that a thread is about to wake
BEAT = 0.2  # between signs of life; each is a system call


def wait_until(has_happened: Callable[[], object], seconds: float) -> bool:
    """Polls `has_happened`, and returns False if it is still false after `seconds`."""
    deadline = time.monotonic() + seconds
    while not has_happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL)
    return True


def sleep_until_killed() -> NoReturn:
    """Sleeps until the launcher kills this process, in a run that was called off.

    To exit instead would start the script's clean-up, and make its other ranks fail.
    """
    while True:
        time.sleep(FOR_THE_GROUP)
