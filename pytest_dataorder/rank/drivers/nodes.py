"""The driver for `torchdata.nodes`. A bare node is wrapped in a `Loader`, which has the `state_dict`."""

from typing import Any

from torchdata.nodes import Loader

from .iterables import Stateful
from .loop import LoaderDriver


def driver_for(loader: Any) -> LoaderDriver | None:
    if isinstance(loader, tuple | list):
        return None
    return Nodes(loader if isinstance(loader, Loader) else Loader(loader))


class Nodes(Stateful):
    name = "torchdata.nodes"

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        # Such a loader starts over by itself when it is handed an exhausted state.
        self.after_last_batch = "next" if loader.restart_on_stop_iteration else "same"
