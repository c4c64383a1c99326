"""Tells errors that only the lack of a real GPU causes from the job's own errors.

`rank.lifecycle` asks this when a rank with simulated GPUs raises, so that the job is not blamed for our limits.
"""

from __future__ import annotations

import linecache
import os
import re
import traceback
from types import FrameType

from ..records.history import RunError
from ..records.words import clipped, summary_of
from ..subject.libraries import is_users_code

# The names of modules that need a real GPU.
_FOR_GPUS = re.compile(
    r"(torch\.cuda(?!\.amp)|torch\.accelerator|torch\.backends\.cud\w+|triton|flash_attn\w*|apex|amp_C|xformers|"
    r"bitsandbytes|transformer_engine|cupy|pynvml|nvidia|cuda|"
    r"pytest_dataorder\.fake_cuda\.cuda_functions)\b"
)
# Error messages that point to a missing GPU.
_SIGNS = re.compile(
    r"from the '\w*CPU' backend|not implemented for '(Half|BFloat16|Float8)|(not compiled|not linked|compiled without)"
    r".{,30}cuda|NVIDIA driver|No CUDA GPUs|CUDA driver|libcuda|dummy base class|no attribute '_(cuda|accelerator)_|"
    r"must be (a CUDA tensor|on (a )?(CUDA|GPU))|\.is_cuda\(\)|(only|not) (supported|available|implemented) (on|for) "
    r"(CUDA|CPU)|with Gloo|Gloo does not support",
    re.IGNORECASE,
)
_ADVICE = 'turn that off by an argument, or use this machine\'s GPUs with gpu="real"'


def limit_behind(error: BaseException, rank: int) -> RunError | None:
    """Returns a "limit" fault if `error`, or an error that caused it, is due to the lack of a real GPU."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not _is_plumbing(frame)]
    if not frames or hasattr(error, "is_as_on_a_gpu"):
        return None
    if _is_about_gpus(error, raised_in=frames[-1][0]):
        return _limit_fault(error, rank, frames)
    return limit_behind(error.__cause__, rank) if error.__cause__ else None


def _is_about_gpus(error: BaseException, raised_in: FrameType) -> bool:
    """True if the error involves a module that needs a GPU, or if its message points to a missing one."""
    missing_module = str(error.name) if isinstance(error, ImportError) else ""
    module_of_object = type(error.obj).__module__ if isinstance(error, AttributeError) else ""
    modules = (_module(raised_in), missing_module, module_of_object)
    return any(map(_FOR_GPUS.match, modules)) or bool(_SIGNS.search(str(error)))


def _limit_fault(error: BaseException, rank: int, frames: list[tuple[FrameType, int]]) -> RunError:
    """Builds the fault, which names the call that needs a GPU and the user's line that led to it."""
    callers = [(frame, line) for frame, line in frames if not _FOR_GPUS.match(_module(frame))] or frames
    gpu_frames = [frame for frame, _ in frames if _FOR_GPUS.match(_module(frame)) and not _is_ours(frame)]
    users_lines = ((frame, line) for frame, line in reversed(callers) if is_users_code(frame.f_code.co_filename))
    frame, line = next(users_lines, callers[-1])
    call = _name(gpu_frames[0]) if gpu_frames else _source(*callers[-1])
    where = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    summary = summary_of(error)
    headline = f"`{call}` at {where} needs a real GPU. That is a limit of pytest-dataorder, and no bug in the job"
    return RunError("limit", rank, headline, (_source(frame, line), summary), fix=_ADVICE)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_ours(frame: FrameType) -> bool:
    return _module(frame).startswith("pytest_dataorder.")


def _is_plumbing(frame: FrameType) -> bool:
    """True for frames that only pass a call or an error on: our wrappers, frozen modules and `torch._utils`."""
    is_our_wrapper = _is_ours(frame) and not _FOR_GPUS.match(_module(frame))
    return is_our_wrapper or frame.f_code.co_filename.startswith("<frozen") or _module(frame) == "torch._utils"


def _name(frame: FrameType) -> str:
    """Returns "module.Class.function" for a frame, without parts such as `<lambda>` and `__init__`."""
    owner = frame.f_locals.get("cls") or ("self" in frame.f_locals and type(frame.f_locals["self"]))
    parts = [_module(frame), getattr(owner, "__name__", ""), frame.f_code.co_name]
    return ".".join(part for part in parts if part and part[0] != "<" and not part.startswith("__"))


def _source(frame: FrameType, line: int) -> str:
    return clipped(linecache.getline(frame.f_code.co_filename, line).strip(), 120)
