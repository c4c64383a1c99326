"""The driver for mosaicml-streaming's `StreamingDataLoader`, which has a `state_dict`."""

from typing import Any

from ...errors import UsageError
from .base import comes_from
from .iterables import Stateful
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    if comes_from(loader, "streaming.base.dataloader"):
        return Streaming(loader)
    if comes_from(loader, "streaming.base.dataset"):
        raise UsageError("a StreamingDataset does not count its own samples: return it inside a StreamingDataLoader")
    return None


class Streaming(Stateful):
    name = "mosaicml-streaming"
    runs_alone = True  # it coordinates through shared memory that all jobs on a machine see
