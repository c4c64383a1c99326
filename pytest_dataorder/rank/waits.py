"""How long a rank waits, and why. Each wait is for an event; its limit, in seconds, is for when that never comes."""

import time
from collections.abc import Callable
from typing import NoReturn

POLL = 0.0005  # ranks meet at every batch, so a longer nap would add up
FOR_THE_GROUP = 86_400  # the launcher judges what is a hang
FOR_LOCKSTEP = 15  # after which the ranks evidently take no steps together
FOR_OTHER_SAVES = 2  # they may be waiting for this rank in a way that no hook hears, such as by polling a file
FOR_A_SIGNAL = 5  # to act on workers, or through a timer that its handler started
FOR_A_WRITER = 2  # from its last write; a thread that is busy for longer does other work
WRITER_QUIET = 0.05  # no event tells that another process has finished a save, or that a thread is about to wake
BEAT = 0.2  # between signs of life; each is a system call


def wait_until(has_happened: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not has_happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL)
    return True


def for_the_end() -> NoReturn:
    """Of a run that is called off. To exit would start the script's clean-up, and make its other ranks fail."""
    while True:
        time.sleep(FOR_THE_GROUP)
