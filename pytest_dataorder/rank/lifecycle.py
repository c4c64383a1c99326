"""What every rank does as it starts and as it ends, whoever started it. `main` and `external_rank` both use this.

At the start a rank gets its GPUs, its sandbox's bounds and a file for stack traces. At the end it writes its
`Ending`, with a `RunError` if an exception ended it.
"""

from __future__ import annotations

import errno
import faulthandler
import os
import resource
import signal
import sys
import traceback
import unittest
from pathlib import Path

import torch

from ..disk.journal import Ending, RunConfig, RunFolder
from ..errors import LimitError, SandboxError, UsageError
from ..fake_cuda.limits import limit_behind
from ..fake_cuda.machine import simulate_gpus
from ..fake_cuda.trainers import use_one_device_each
from ..patching.torch_internals import turn_compiling_off
from ..records.history import SCRIPT, RunError
from ..records.options import REAL
from ..records.words import clipped, summary_of
from ..sandbox.bounds import Bounds
from . import real_gpus
from .recording.recorder import Recorder, Stop

PLUGIN_FOLDER = str(Path(__file__).parent.parent)
_MOST_LINES = 24


def find_real_gpus(recorder: Recorder, local_ranks: int) -> None:
    """Prepares the rank for the real GPUs that it sees, if any. Call this before it joins its group."""
    if not (recorder.config.may_see_gpus and torch.cuda.is_available()):
        return
    recorder.has_real_gpus = True
    real_gpus.prepare(local_ranks, is_one_machine=recorder.config.is_one_machine)
    real_gpus.refuse_cuda_graphs(recorder)


def give_gpus(recorder: Recorder, number: int) -> None:
    """Gives a job with `gpu` a device for each of `number` ranks. They are simulated, unless it has real ones."""
    if recorder.plan.gpu is True and simulate_gpus(number):
        recorder.facts.has_simulated_gpu = True
    if recorder.plan.gpu == REAL or recorder.facts.has_simulated_gpu:
        use_one_device_each(number)
        turn_compiling_off()


def show_stacks(folder: RunFolder, rank: int) -> None:
    """Has stack traces written to the file of `rank`, on a crash and on SIGURG."""
    stacks = os.open(folder.of_rank(rank, "stacks"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.enable(stacks, all_threads=False)
    faulthandler.register(signal.SIGURG, stacks)  # a signal that processes without this handler ignore


def bounds_of(config: RunConfig, folder: RunFolder) -> Bounds:
    """Returns the bounds of the run's sandbox, given the cache folders that the job has named so far."""
    return Bounds.around(folder.diverted, folder.path, config.fixed_variables["TMPDIR"])


def write_ending(
    recorder: Recorder, fault: RunError | None, ended_at: float, imports: dict[str, bool], variables_set: frozenset[str]
) -> None:
    """Writes the journal's ending, without which the rank counts as having died."""
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    gpu_memory = real_gpus.peak_memory() if recorder.has_real_gpus else 0
    recorder.journal.end(Ending(recorder.finish(), fault, ended_at, imports, memory, gpu_memory, variables_set))


def run_error_of(error: BaseException, recorder: Recorder) -> RunError:
    """Classifies `error`. A misuse that the recorder saw comes first, even if the job caught it and raised another."""
    rank = recorder.rank
    misuse = recorder.misuse or (error if isinstance(error, UsageError) else None)
    if misuse:
        return RunError("misuse", rank, str(misuse), _traceback(misuse)[:-1])
    if isinstance(error, SandboxError):
        return RunError("sandbox", rank, str(error))
    if isinstance(error, LimitError):
        return RunError("limit", rank, str(error), _traceback(error)[:-1])
    if isinstance(error, Stop):
        return RunError("overran", rank, f"rank {rank} {error}")
    is_pytests_skip = (type(error).__module__, type(error).__name__) == ("builtins", "Skipped")
    if is_pytests_skip or isinstance(error, unittest.SkipTest):
        return RunError("skip", rank, str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunError(
            "disk-full", rank, f"the disk is full: rank {rank} could not write ({error})", _traceback(error)
        )
    if isinstance(error, SystemExit) and recorder.facts.driver == SCRIPT:
        if isinstance(error.code, int):
            how = f"with code {error.code}"
        else:
            how = f"saying {clipped(str(error.code), 200)!r}"
        return RunError("crash", rank, f"rank {rank} exited {how}", ending=f"exited {how}")
    if recorder.facts.has_simulated_gpu:
        limit = limit_behind(error, rank)
        if limit:
            return limit
    summary = summary_of(error)
    if recorder.saving is not None:
        return RunError(
            "unsaveable", rank, f"rank {rank} could not save: {summary}", _traceback(error), recorder.saving
        )
    return RunError("crash", rank, f"rank {rank} raised {summary}", _traceback(error), raised=type(error).__name__)


def _traceback(error: BaseException) -> tuple[str, ...]:
    """Formats the traceback without the plugin's frames, and leaves out the middle of a long one."""
    whole = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = whole
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith((PLUGIN_FOLDER, "<frozen"))]
        link = link.__cause__ or link.__context__
    lines = [clipped(line, 200) for line in "".join(whole.format()).splitlines() if line.strip(" ^~")]
    if len(lines) > _MOST_LINES:  # the user's own frames come first, and the error last
        lines[7 : 8 - _MOST_LINES] = ["  ..."]
    return tuple(lines)
