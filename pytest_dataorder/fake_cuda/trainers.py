"""Trainers get one device for each rank, and so start no processes of their own."""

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
    def connect_once_each(connect: Any, connector: Any, **given: Any) -> None:
        connect(connector, **{**given, "devices": ranks, "num_nodes": 1})

    for connector in _CONNECTORS:
        patch(connector, "__init__").around(connect_once_each)


def before_each_trainer(listener: Callable[[int], object]) -> None:
    """It gets the number of devices that the script asks for, or 0 if that is left to the machine."""

    def tell_and_connect(connect: Any, connector: Any, **given: Any) -> None:
        devices = given.get("devices")
        if isinstance(devices, str):
            devices = int(devices) if devices.isdigit() else devices.strip(",").split(",") * ("," in devices)
        listener(max(0, devices) if isinstance(devices, int) else len(devices or ()))
        connect(connector, **given)

    for connector in _CONNECTORS:
        patch(connector, "__init__").around(tell_and_connect)


def use_cpus(ranks: int, note: Callable[[], None]) -> None:
    """They refuse to be built for a GPU that is not there."""

    def connect_to_cpus(connect: Any, connector: Any, **given: Any) -> None:
        if given.get("accelerator") in ("gpu", "cuda"):
            note()
        connect(connector, **{**given, "accelerator": "cpu"})

    def ask_for_cpus(arguments: Any) -> None:
        if not arguments.use_cpu and (arguments.bf16 or arguments.fp16 or arguments.tf32):
            note()
            arguments.bf16 = arguments.fp16 = arguments.bf16_full_eval = arguments.fp16_full_eval = False
        arguments.use_cpu, arguments.tf32, arguments.ddp_backend = True, None, None

    use_one_device_each(ranks)
    for connector in _CONNECTORS:
        patch(connector, "__init__").around(connect_to_cpus)
    patch("transformers.training_args:TrainingArguments", "__post_init__").before(ask_for_cpus)
