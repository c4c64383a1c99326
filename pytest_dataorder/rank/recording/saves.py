"""Sketches the tensors in the files that a job has saved. A file that cannot be read is left out."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy
import torch

from ...disk.checkpoints import OUR_FILES
from ...patching.torch_internals import without_modes
from ...records.state import SavedFile, SavedTensor
from .sketches import sketch

_DEEPEST = 8
_MOST_ITEMS = 10_000  # in a list, past which it holds no tensors


def read_saves(home: Path, written: Mapping[str, int], shapes: Collection[tuple[int, ...]]) -> list[SavedFile]:
    """Of files whose names differ only in their numbers, the last. `written` has files and folders by position."""
    last: dict[str, tuple[int, Path]] = {}
    for name, position in sorted(written.items(), key=lambda item: item[1]):
        for file in filter(Path.is_file, (home / name, *sorted((home / name).rglob("*")))):
            if OUR_FILES not in (path := str(file.relative_to(home))) and not file.is_symlink():
                last[re.sub(r"\d+", "#", path)] = position, file
    saves = []
    for position, file in last.values():
        with suppress(Exception), without_modes():
            tensors = {
                key: SavedTensor(found, tuple(value.shape), tuple(value.shape) in shapes)
                for key, value in _tensors(_load(file), "", 0)
                if value.is_floating_point() and value.numel() > 1 and (found := sketch(value))
            }
            saves += [SavedFile(str(file.relative_to(home)), position, tensors)] if tensors else []
    return saves


def _load(file: Path) -> Any:
    if file.name == ".metadata":
        from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

        dcp_to_torch_save(file.parent, whole := io.BytesIO())  # type: ignore[arg-type]
        return torch.load(io.BytesIO(whole.getvalue()), weights_only=False)
    if file.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(file)
    if file.suffix in (".npy", ".npz"):
        return numpy.load(file)
    with open(file, "rb") as opened:
        is_torchs = opened.read(2) in (b"PK", b"\x80\x02") and file.suffix != ".distcp"
    return torch.load(file, map_location="cpu", weights_only=False) if is_torchs else None


def _tensors(value: Any, key: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, numpy.ndarray) and value.dtype.kind == "f":
        yield key, torch.from_numpy(value)
    elif isinstance(value, torch.Tensor):
        yield key, value
    elif depth < _DEEPEST and isinstance(value, Mapping | torch.nn.Module):
        for name, item in (value if isinstance(value, Mapping) else value.state_dict()).items():
            yield from _tensors(item, f"{key}.{name}".lstrip("."), depth + 1)
    elif depth < _DEEPEST and isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        for index, item in enumerate(value):
            yield from _tensors(item, f"{key}[{index}]", depth + 1)
