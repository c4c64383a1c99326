"""The device that a tensor is said to be on. Its storage remembers that, so views and parameters agree."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ..patching.torch_internals import storage_of, without_modes

_KEY = "dataorder_place"


class Place(NamedTuple):
    gpu: int | None = None
    is_loaded: bool = False  # it was read from a file, so we are sure of it


CPU = Place()


class _Current(threading.local):
    gpu = 0


current = _Current()


def place_of(holder: torch.Tensor | torch.UntypedStorage) -> Place:
    return places_of([holder])[0]


def places_of(holders: Iterable[Any]) -> list[Place]:
    with without_modes():
        return [getattr(storage_of(each), _KEY, CPU) for each in holders]


def put_there(holders: Iterable[Any], place: Place) -> None:
    with without_modes():
        for storage in map(storage_of, holders):
            if storage is not None:
                setattr(storage, _KEY, place)


def shares_memory(tensor: torch.Tensor, others: Iterable[torch.Tensor]) -> bool:
    with without_modes():
        storage = storage_of(tensor)
        return any(storage is storage_of(each) for each in others)


def gpu_in(device: Any) -> int | None:
    """The GPU that a `device` argument names."""
    if type(device) is int:
        return device if device >= 0 else None
    kind, _, index = str(device).partition(":") if isinstance(device, str | torch.device) else ("", "", "")
    return int(index or current.gpu) if kind == "cuda" else None


def gpu_or_current(device: Any = None) -> int:
    return current.gpu if (gpu := gpu_in(device)) is None else gpu


def device_of(gpu: int | None) -> torch.device:
    return torch.device("cpu" if gpu is None else f"cuda:{gpu}")


def as_on_a_gpu(error: Exception) -> Exception:
    """Marks an error that a real GPU raises too."""
    error.is_as_on_a_gpu = True  # type: ignore[attr-defined]
    return error
