"""Sketches the tensors in the files that a job has saved, so that the checkpoints of two runs can be compared.

The `Recorder` calls `read_saves`. A file that cannot be read is left out.
"""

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
_MOST_ITEMS = 10_000  # a longer list is assumed to hold no tensors


def read_saves(home: Path, written: Mapping[str, int], shapes: Collection[tuple[int, ...]]) -> list[SavedFile]:
    """Sketches the floating-point tensors in the saved files.

    `written` maps files and folders in `home` to the position at which they were written. `shapes` are the shapes of
    the trained parameters.
    """
    saves = []
    for position, file in _latest_files(home, written):
        with suppress(Exception), without_modes():
            tensors = _sketch_file(file, shapes)
            if tensors:
                saves.append(SavedFile(str(file.relative_to(home)), position, tensors))
    return saves


def _latest_files(home: Path, written: Mapping[str, int]) -> list[tuple[int, Path]]:
    """Returns the files with their positions. Of files whose paths differ only in numbers, the last one is kept."""
    latest: dict[str, tuple[int, Path]] = {}
    for name, position in sorted(written.items(), key=lambda item: item[1]):
        candidates = (home / name, *sorted((home / name).rglob("*")))
        for file in filter(Path.is_file, candidates):
            path = str(file.relative_to(home))
            if OUR_FILES not in path and not file.is_symlink():
                latest[re.sub(r"\d+", "#", path)] = position, file
    return list(latest.values())


def _sketch_file(file: Path, shapes: Collection[tuple[int, ...]]) -> dict[str, SavedTensor]:
    tensors = {}
    for key, tensor in _tensors(_load(file), "", 0):
        if not tensor.is_floating_point() or tensor.numel() <= 1:
            continue
        if tensor_sketch := sketch(tensor):
            shape = tuple(tensor.shape)
            tensors[key] = SavedTensor(tensor_sketch, shape, shape in shapes)
    return tensors


def _load(file: Path) -> Any:
    """Loads a file of torch.distributed.checkpoint, safetensors, numpy or torch.save. Any other file gives None."""
    if file.name == ".metadata":
        from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

        buffer = io.BytesIO()
        dcp_to_torch_save(file.parent, buffer)  # type: ignore[arg-type]
        return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)
    if file.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(file)
    if file.suffix in (".npy", ".npz"):
        return numpy.load(file)
    with open(file, "rb") as opened:
        # torch.save writes a zip file, or in its old format a pickle of protocol 2.
        is_torch_file = opened.read(2) in (b"PK", b"\x80\x02") and file.suffix != ".distcp"
    return torch.load(file, map_location="cpu", weights_only=False) if is_torch_file else None


def _tensors(value: Any, key: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the tensors nested in `value`, each with a key such as `model.layers[0]`."""
    if isinstance(value, numpy.ndarray) and value.dtype.kind == "f":
        yield key, torch.from_numpy(value)
    elif isinstance(value, torch.Tensor):
        yield key, value
    elif depth < _DEEPEST and isinstance(value, Mapping | torch.nn.Module):
        entries = value if isinstance(value, Mapping) else value.state_dict()
        for name, item in entries.items():
            yield from _tensors(item, f"{key}.{name}".lstrip("."), depth + 1)
    elif depth < _DEEPEST and isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        for index, item in enumerate(value):
            yield from _tensors(item, f"{key}[{index}]", depth + 1)
