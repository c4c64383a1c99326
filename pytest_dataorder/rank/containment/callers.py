"""Tells the job's data code, which may prepare and cache what it reads, from the rest of a trainer."""

import sys
from types import FrameType

_DATA_METHODS = ("prepare_data", "__iter__", "__next__", "__getitem__")
_DATA_PACKAGES = ("torchdata", "datasets", "litdata", "streaming", "webdataset", "grain")


def called_by_data_code() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        name, package = frame.f_code.co_name, str(frame.f_globals.get("__name__")).partition(".")[0]
        if name in _DATA_METHODS or name.endswith("_dataloader") or package in _DATA_PACKAGES:
            return True
        if name == "setup" and hasattr(frame.f_locals.get("self"), "train_dataloader"):  # not a callback's
            return True
        frame = frame.f_back
    return False
