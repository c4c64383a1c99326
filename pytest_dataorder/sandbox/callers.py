"""Tells the job's data code, which downloads and prepares what it reads, from the rest of it."""

import sys
from collections.abc import Iterator
from types import FrameType

_DATA_CLASSES = ("Dataset", "Sampler", "DataLoader", "_BaseDataLoaderIter", "_BaseDatasetFetcher")  # of torch
_DATA_HOOKS = ("prepare_data", "setup", *(f"{stage}_dataloader" for stage in ("train", "val", "test", "predict")))
_DATA_PACKAGES = ("torchdata", "datasets", "litdata", "streaming", "webdataset", "grain")
_EXPORTS = ("to_", "save_to_disk", "push_to_hub")  # by which these hand results out
_IMPORT_SYSTEM = ("importlib", "_frozen_importlib_external")


def is_data_code() -> bool:
    found = False
    for frame in _frames():
        if _package(frame) in _DATA_PACKAGES and "-packages/" in frame.f_code.co_filename:
            if frame.f_code.co_name.startswith(_EXPORTS):
                return False
            found = True
        found = found or _is_a_data_method(frame)
    return found


def is_writing_bytecode() -> bool:
    """Whether the import system makes this call itself. The modules that it runs are the job's code."""
    for frame in _frames():
        if (package := _package(frame)) != "pytest_dataorder" and package not in ("os", "shutil", "contextlib"):
            return package in _IMPORT_SYSTEM
    return False


def _is_a_data_method(frame: FrameType) -> bool:
    code = frame.f_code
    is_a_hook = code.co_name in _DATA_HOOKS
    if not code.co_argcount or not (is_a_hook or code.co_varnames[0] == "self"):
        return False
    for kind in type(frame.f_locals.get(code.co_varnames[0])).__mro__:
        is_torchs = kind.__name__ in _DATA_CLASSES and kind.__module__.startswith("torch.utils.data")
        if is_torchs or kind.__name__ == "LightningDataModule" or (is_a_hook and kind.__name__ == "LightningModule"):
            return True
    return False


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame:
        yield frame
        frame = frame.f_back
