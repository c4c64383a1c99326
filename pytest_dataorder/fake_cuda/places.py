"""Keeps track of the simulated device that each tensor is on, for the rest of this package.

The device is an attribute of the tensor's storage, so views and parameters that share memory agree on it.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ..patching.torch_internals import storage_of, without_modes

_KEY = "dataorder_place"


class Place(NamedTuple):
    """Where a tensor is said to be: on the GPU with this index, or on the CPU if `gpu` is None."""

    gpu: int | None = None
    is_loaded: bool = False  # it was read from a file, so we are sure of it


CPU = Place()


class _Current(threading.local):
    """Holds each thread's current GPU, which `torch.cuda.set_device` sets."""

    gpu = 0


current = _Current()


def place_of(holder: torch.Tensor | torch.UntypedStorage) -> Place:
    return places_of([holder])[0]


def places_of(holders: Iterable[Any]) -> list[Place]:
    """Returns the place of each tensor or storage. One that was never marked gets the `CPU` object itself."""
    with without_modes():
        return [getattr(storage_of(holder), _KEY, CPU) for holder in holders]


def put_there(holders: Iterable[Any], place: Place) -> None:
    """Marks these tensors or storages as being at `place`. No data is moved."""
    with without_modes():
        for storage in map(storage_of, holders):
            if storage is not None:
                setattr(storage, _KEY, place)


def shares_memory(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    with without_modes():
        storage = storage_of(tensor)
        return any(storage is storage_of(other) for other in others)


def gpu_in(device: Any) -> int | None:
    """Returns the index of the GPU that a `device` argument names, or None if it names none."""
    if type(device) is int:
        return device if device >= 0 else None
    if not isinstance(device, str | torch.device):
        return None
    kind, _, index = str(device).partition(":")
    return int(index or current.gpu) if kind == "cuda" else None


def gpu_or_current(device: Any = None) -> int:
    gpu = gpu_in(device)
    return current.gpu if gpu is None else gpu


def device_of(gpu: int | None) -> torch.device:
    return torch.device("cpu" if gpu is None else f"cuda:{gpu}")


def as_on_a_gpu(error: Exception) -> Exception:
    """Marks an error that a real GPU raises too, so that `limits` does not blame the simulation for it."""
    error.is_as_on_a_gpu = True  # type: ignore[attr-defined]
    return error
