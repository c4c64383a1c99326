"""Starts recording a script. `script.py` calls this in a rank of ours, and `external_rank.py` in a command's own."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import count

import torch
import torch.distributed as dist

from ...fake_cuda.redirecting import CudaToCpuRedirect
from ...patching.patches import patch
from ...patching.torch_internals import turn_compiling_off
from .. import waits
from ..identity import this_rank
from ..loopback import keep_stores_local
from ..recording.recorder import Recorder
from ..recording.scripts.watch import ScriptWatch


def start_watching(
    recorder: Recorder, gpus: int, sign_off: Callable[[], None], claim_rank: Callable[[], bool] = lambda: True
) -> Callable[[], None]:
    """Installs the patches that record a script, and returns the function to call when it has ended."""
    if "GLOO_SOCKET_IFNAME" in recorder.config.fixed_variables:  # otherwise ranks may be on several machines
        keep_stores_local()
    if recorder.plan.probe.unwatched:
        _stop_once_it_trains(recorder)
        return lambda: None
    turn_compiling_off()
    if not (recorder.config.on_cpu or recorder.plan.gpu):
        CudaToCpuRedirect(gpus, recorder.facts)
    watch = ScriptWatch(recorder, sign_off, claim_rank)
    _sign_off_before_teardown(watch.sign_off)
    return watch.finish


def _stop_once_it_trains(recorder: Recorder) -> None:
    """Ends an unrecorded run at its second backward pass, by which time it has shown that it trains."""
    passes = count()

    def stop_at_the_second(*args: object, **kwargs: object) -> None:
        if next(passes):
            recorder.folder.stop.touch()
            waits.sleep_until_killed()

    patch(torch.autograd, "backward").before(stop_at_the_second)


def _sign_off_before_teardown(sign_off: Callable[[], None]) -> None:
    """Reports the rank as finished when the script destroys its process group or calls `os._exit(0)`.

    A teardown can hang, and scripts call `os._exit` to get past that. A further batch takes the report back.
    """

    def sign_off_if(is_final: bool) -> None:
        if is_final and this_rank.is_own_process:
            sign_off()

    patch(os, "_exit").before(lambda status: sign_off_if(not status))
    patch(dist, "destroy_process_group").before(lambda group=None: sign_off_if(group is None))
