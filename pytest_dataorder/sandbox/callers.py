"""Finds out from the call stack what kind of code is making a call.

Data code is the part of a job that downloads and prepares its data. It may use the network, and the files that it makes
are shared with the check's later runs.
"""

import sys
from collections.abc import Iterator
from types import FrameType

_DATA_CLASSES = ("Dataset", "Sampler", "DataLoader", "_BaseDataLoaderIter", "_BaseDatasetFetcher")  # of torch
_DATA_HOOKS = ("prepare_data", "setup", *(f"{stage}_dataloader" for stage in ("train", "val", "test", "predict")))
_DATA_PACKAGES = ("torchdata", "datasets", "litdata", "streaming", "webdataset", "grain")
_EXPORTS = ("to_", "save_to_disk", "push_to_hub")  # prefixes of those packages' functions that write results out
_IMPORT_SYSTEM = ("importlib", "_frozen_importlib_external")


def is_data_code() -> bool:
    """Whether a data library, or a method of a data class, is anywhere on the stack. An export never counts."""
    has_data_frame = False
    for frame in _frames():
        if _package(frame) in _DATA_PACKAGES and "-packages/" in frame.f_code.co_filename:
            if frame.f_code.co_name.startswith(_EXPORTS):
                return False
            has_data_frame = True
        has_data_frame = has_data_frame or _is_a_data_method(frame)
    return has_data_frame


def is_writing_bytecode() -> bool:
    """Whether the import system makes this call itself. The modules that it runs are the job's code."""
    for frame in _frames():
        package = _package(frame)
        if package != "pytest_dataorder" and package not in ("os", "shutil", "contextlib"):
            return package in _IMPORT_SYSTEM
    return False


def _is_a_data_method(frame: FrameType) -> bool:
    """Whether this frame runs a method of a data class of torch or Lightning, or a `LightningModule`'s data hook."""
    code = frame.f_code
    is_a_hook = code.co_name in _DATA_HOOKS
    if not code.co_argcount or not (is_a_hook or code.co_varnames[0] == "self"):
        return False
    for base in type(frame.f_locals.get(code.co_varnames[0])).__mro__:
        is_torch_class = base.__name__ in _DATA_CLASSES and base.__module__.startswith("torch.utils.data")
        if (
            is_torch_class
            or base.__name__ == "LightningDataModule"
            or (is_a_hook and base.__name__ == "LightningModule")
        ):
            return True
    return False


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _frames() -> Iterator[FrameType]:
    """Yields the frames from the inside out, starting above the function that iterates over this."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back
