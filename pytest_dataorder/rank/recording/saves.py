"""Sketches the tensors in the files that a job has saved, so that the checkpoints of two runs can be compared.

The `Recorder` calls `read_saves`. A binary file that cannot be read is listed with the error, and no tensors.
A checkpoint is larger than the model, so it is mapped or read in parts if its format allows that.
"""

from __future__ import annotations

import pickle
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch

from ...disk.checkpoints import OUR_FILES
from ...patching.torch_internals import load_part_of_a_dcp, without_modes
from ...records.files import kind_of, may_be_a_checkpoint
from ...records.state import SavedFile, SavedTensor
from ...records.words import summary_of
from ...sandbox.libc import release_pages_of
from .sketches import measured

_LAST_SAVES = 2  # of each kind of file. The restart from the last checkpoint shows what is lost, however soon it fades
_BYTES_AT_ONCE = 1 << 25  # about this much of a checkpoint is in memory at a time
_DEEPEST = 8
_MOST_ITEMS = 10_000  # a longer list is assumed to hold no tensors
# The old format of torch.save starts with a pickle of this number, in the protocol that the job chose.
_OLD_TORCH_HEADERS = [
    pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)
]


def read_saves(home: Path, written: Mapping[str, int], shapes: Collection[tuple[int, ...]]) -> list[SavedFile]:
    """Sketches the floating-point tensors in the saved files.

    `written` maps files and folders in `home` to the position at which they were written. `shapes` are the shapes of
    the trained parameters.
    """
    saves = []
    for path, position in _latest_files(home, written).items():
        try:
            with without_modes():
                tensors = _sketch_file(home / path, shapes)
        except Exception as error:  # unpickling runs the user's code, which can raise anything
            saves.append(SavedFile(path, position, {}, error=summary_of(error)))
            continue
        if tensors:
            saves.append(SavedFile(path, position, tensors))
    return saves


def _latest_files(home: Path, written: Mapping[str, int]) -> dict[str, int]:
    """Returns the files of the last saves, with their positions. A file in a folder that was renamed has that time."""
    positions = {}
    for name, position in sorted(written.items(), key=lambda item: item[1]):
        if (home / name).is_symlink():
            continue
        for file in (home / name, *sorted((home / name).rglob("*"))):
            path = str(file.relative_to(home))
            if file.is_file() and not file.is_symlink() and OUR_FILES not in path and may_be_a_checkpoint(path):
                positions[path] = position
    by_kind: dict[str, set[int]] = {}
    for path, position in positions.items():
        by_kind.setdefault(kind_of(path), set()).add(position)
    oldest = {kind: sorted(times)[-_LAST_SAVES:][0] for kind, times in by_kind.items()}
    return {path: position for path, position in positions.items() if position >= oldest[kind_of(path)]}


def _sketch_file(file: Path, shapes: Collection[tuple[int, ...]]) -> dict[str, SavedTensor]:
    tensors = {}
    bytes_read = 0
    for part in _parts_of_a_dcp(file.parent) if file.name == ".metadata" else [_load(file)]:
        for key, tensor in _tensors(part, "", 0):
            if not tensor.is_floating_point() or tensor.numel() <= 1:
                continue
            if tensor_sketch := measured(tensor):
                shape = tuple(tensor.shape)
                tensors[key] = SavedTensor(tensor_sketch, shape, shape in shapes)
                bytes_read += tensor_sketch.size * tensor.element_size()
            if bytes_read > _BYTES_AT_ONCE:
                release_pages_of(file)
                bytes_read = 0
    return tensors


def _parts_of_a_dcp(folder: Path) -> Iterator[dict[str, Any]]:
    """Loads a checkpoint of torch.distributed.checkpoint, a few tensors at a time."""
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata

    metadata = FileSystemReader(folder).read_metadata()
    paths = metadata.planner_data or {}  # where each flat key lay in the nested state that was saved

    def loaded(part: dict[str, Any]) -> dict[str, Any]:
        values = load_part_of_a_dcp(folder, part)
        return {_key_of(paths.get(key, [key])): value for key, value in values.items()}

    part: dict[str, Any] = {}
    size = 0
    for key, stored in metadata.state_dict_metadata.items():
        part[key] = None
        if isinstance(stored, TensorStorageMetadata):
            part[key] = torch.empty(stored.size, dtype=stored.properties.dtype, device="cpu")
            size += part[key].nbytes
        if size > _BYTES_AT_ONCE:
            yield loaded(part)
            part, size = {}, 0
    yield loaded(part)


def _key_of(path: Sequence[str | int]) -> str:
    """Spells a path as `_tensors` does, so that `ignore=` names a tensor the same way in every format."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def _load(file: Path) -> Any:
    """Loads a file of safetensors, numpy, torch.save or pickle. A text file gives None, and any other file raises."""
    if file.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(file)
    if file.suffix in (".npy", ".npz"):
        return numpy.load(file, mmap_mode="c")
    with open(file, "rb") as opened:
        start = opened.read(1024)
    # A pickle starts with this byte from protocol 2 on. An older one can only be told by its name.
    is_a_pickle = start.startswith(b"\x80") or file.suffix in (".pkl", ".pickle")
    if file.suffix == ".distcp" or not (is_a_pickle or b"\0" in start):
        return None
    if start.startswith((b"PK", *_OLD_TORCH_HEADERS)):  # torch.save writes a zip file, or else its old format
        return torch.load(str(file), map_location="cpu", weights_only=False, mmap=start.startswith(b"PK"))
    if is_a_pickle:
        return _unpickle(file)
    raise ValueError("the format is unknown")


def _unpickle(file: Path) -> Any:
    """Returns the object in a pickle file, or a list of them if the job called `pickle.dump` several times."""
    objects = []
    with open(file, "rb") as opened:
        while opened.peek(1):
            objects.append(pickle.load(opened))
    return objects[0] if len(objects) == 1 else objects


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
