"""Turns an exception that ended a rank into a `RunError`, which is written to the run's folder."""

import errno
import traceback
import unittest
from pathlib import Path

from ..errors import SandboxError, UsageError
from ..fake_cuda.limits import limit_behind
from ..records.history import SCRIPT, RunError
from ..records.words import clipped
from .recording.recorder import Recorder, Stop

PLUGIN_FOLDER = str(Path(__file__).parent.parent)
_MOST_LINES = 24


def run_error_of(error: BaseException, recorder: Recorder) -> RunError:
    """Classifies `error`. A misuse that the recorder saw comes first, even if the job caught it and raised another."""
    rank = recorder.rank
    misuse = recorder.misuse or (error if isinstance(error, UsageError) else None)
    if misuse:
        return RunError("misuse", rank, str(misuse), _traceback(misuse)[:-1])
    if isinstance(error, SandboxError):
        return RunError("sandbox", rank, str(error))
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
    summary = clipped(": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]]), 200)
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
