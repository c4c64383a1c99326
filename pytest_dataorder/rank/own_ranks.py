"""Notices in a script's first run that it starts ranks of its own, and calls the run off before they train.

The engine sees the `TORCH_BELOW` mark, and then runs the command as it is, with `external_rank` watching its processes.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch.utils.data import get_worker_info

from ..disk.journal import TORCH_BELOW, RunFolder
from ..patching.patches import patch
from . import group, waits
from .group import LAUNCH_AGENT


def detect_own_ranks(folder: RunFolder, ranks: int | None = None) -> None:
    """Watches for a launcher, and for a child process that trains or joins a process group.

    The script driver calls this in a rank, with the number of `ranks`. `subprocess_bootstrap` calls it without, in each
    Python that such a rank starts.
    """
    rank_pid = os.getpid() if ranks else None

    def call_off(*_args: object, **_kwargs: object) -> None:
        if not folder.has_a_batch(0) and get_worker_info() is None:
            folder.mark(TORCH_BELOW)
            folder.stop.touch()
            waits.sleep_until_killed()

    def before_backward(*_args: object, **_kwargs: object) -> None:
        if os.getpid() != rank_pid:
            call_off()

    def join_unless_called_off(join: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        is_joined_by_children = ranks and group.asked_for(*args, **kwargs)[1] > ranks and psutil.Process().children()
        if os.getpid() != rank_pid or is_joined_by_children:
            call_off()
        join(*args, **kwargs)

    if not ranks:  # mark a child at once: it may crash before it trains, for example for lack of a GPU
        folder.mark(TORCH_BELOW)
    patch(*LAUNCH_AGENT).before(call_off)
    patch(torch.autograd, "backward").before(before_backward)
    for owner in group.OWNERS:
        patch(owner, "init_process_group").around(join_unless_called_off)
