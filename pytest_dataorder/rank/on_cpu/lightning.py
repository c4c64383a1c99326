"""Lightning and Fabric get one CPU device for each rank, and so start no processes of their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from ..imports import after_import

_CONNECTORS = {
    "lightning.pytorch.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "lightning.fabric.connector": "_Connector",
    "lightning_fabric.connector": "_Connector",
}


def use_cpus(ranks: int, note: Callable[[], None]) -> None:
    def patch(name: str, module: Any) -> None:
        connector = getattr(module, name)
        connect = connector.__init__

        @wraps(connect)
        def connect_to_cpus(self: Any, **given: Any) -> None:
            if given.get("accelerator") in ("gpu", "cuda"):
                note()
            connect(self, **{**given, "accelerator": "cpu", "devices": ranks, "num_nodes": 1})

        connector.__init__ = connect_to_cpus

    for module, name in _CONNECTORS.items():
        after_import(module, partial(patch, name))
