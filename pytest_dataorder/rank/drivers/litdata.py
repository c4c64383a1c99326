"""The driver for litdata's `StreamingDataLoader`, which has a `state_dict` and counts its own epochs."""

from typing import Any

from torch.utils.data import DataLoader

from ...errors import UsageError
from .iterables import Stateful
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver:
    if not isinstance(loader, DataLoader):
        raise UsageError("a litdata dataset keeps no position of its own: return it inside a StreamingDataLoader")
    return Streaming(loader)


class Streaming(Stateful):
    name = "litdata"
    after_last_batch = "next"

    def set_epoch(self, epoch: int) -> None:
        """Does nothing: the loader counts epochs itself, from 1, and passes them to its dataset."""
