"""Adapts the device settings of Lightning, Fabric and transformers' Trainer to the ranks of a run.

Each patch takes effect only once the job imports that library.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..patching.patches import patch

_CONNECTORS = (
    "lightning.pytorch.trainer.connectors.accelerator_connector:_AcceleratorConnector",
    "pytorch_lightning.trainer.connectors.accelerator_connector:_AcceleratorConnector",
    "lightning.fabric.connector:_Connector",
    "lightning_fabric.connector:_Connector",
)


def use_one_device_each(ranks: int) -> None:
    """Gives Lightning and Fabric one device for each rank, so that they start no processes of their own."""

    def connect_once_each(connect: Any, connector: Any, **given: Any) -> None:
        connect(connector, **{**given, "devices": ranks, "num_nodes": 1})

    around_each_connector(connect_once_each)


def before_each_trainer(listener: Callable[[int], object]) -> None:
    """Calls `listener` whenever a Lightning Trainer or a Fabric is built.

    It gets the number of devices that the script asks for, or 0 if the script leaves that to the machine.
    """

    def tell_and_connect(connect: Any, connector: Any, **given: Any) -> None:
        listener(_count_devices(given.get("devices")))
        connect(connector, **given)

    around_each_connector(tell_and_connect)


def _count_devices(devices: Any) -> int:
    """Reads Lightning's `devices` argument: 2, "2", "0,1" and [0, 1] give 2, while -1 and "auto" give 0."""
    if isinstance(devices, str):
        if devices.isdigit():
            return int(devices)
        return len(devices.strip(",").split(",")) if "," in devices else 0
    if isinstance(devices, int):
        return max(0, devices)
    return len(devices or ())


def use_cpus(ranks: int, note: Callable[[], None]) -> None:
    """Makes trainers use the CPU, since they refuse to be built for a GPU that is not there.

    `note` is called when a trainer had asked for a GPU, or for a precision that needs one.
    """

    def connect_to_cpus(connect: Any, connector: Any, **given: Any) -> None:
        if given.get("accelerator") in ("gpu", "cuda"):
            note()
        connect(connector, **{**given, "accelerator": "cpu"})

    def ask_for_cpus(arguments: Any) -> None:
        if not arguments.use_cpu and (arguments.bf16 or arguments.fp16 or arguments.tf32):
            note()
            arguments.bf16 = arguments.fp16 = arguments.bf16_full_eval = arguments.fp16_full_eval = False
        arguments.use_cpu = True
        arguments.tf32 = None
        arguments.ddp_backend = None

    use_one_device_each(ranks)
    around_each_connector(connect_to_cpus)
    patch("transformers.training_args:TrainingArguments", "__post_init__").before(ask_for_cpus)


def around_each_connector(wrapper: Callable[..., None]) -> None:
    """Wraps the constructors in which Lightning and Fabric read their device settings."""
    for connector in _CONNECTORS:
        patch(connector, "__init__").around(wrapper)
