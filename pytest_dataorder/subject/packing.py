"""Pickles the factory, its arguments and other values for the ranks. `engine/execute.py` does this for each cell.

Large arrays and tensors go into a separate file that all ranks memory-map, so the ranks share one copy of them.
"""

from __future__ import annotations

import mmap
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any

import cloudpickle

from ..errors import UsageError
from .caller import Caller

# All sizes are in bytes.
_SHARED_FROM = 1 << 16  # A buffer of at least this size goes into the shared file.
_ALIGNMENT = 64
_HEAVY = 200_000_000  # If each rank copies more than this, runs go one at a time.
_MOST_COPIED = 2_000_000_000  # The limit on the copies of all ranks of a run together.


@dataclass(frozen=True)
class Packed:
    """One pickled value on disk. Its large buffers are in the file beside it with the suffix `.shared`."""

    path: Path
    buffers: list[slice]  # Where the value's large buffers lie in the shared file.

    def unpack(self) -> Any:
        shared = _mapped(self.path.with_suffix(".shared")) if self.buffers else memoryview(b"")
        with open(self.path, "rb") as file:
            return pickle.load(file, buffers=[shared[part] for part in self.buffers])


class Packer:
    """Pickles the values of one cell into a folder, and limits how much memory the ranks' copies of them take."""

    def __init__(self, folder: Path, caller: Caller | None, ranks: int) -> None:
        self._folder = folder
        self._caller = caller
        self._ranks = ranks
        self._numbers = count()
        self._copied_bytes = 0

    @property
    def is_heavy(self) -> bool:
        """True if each rank copies so much data that runs should not go side by side."""
        return self._copied_bytes > _HEAVY

    def pack(self, values: Mapping[str, Any]) -> dict[str, Packed]:
        return {name: self._pack(name, value) for name, value in values.items()}

    def pack_globals(self) -> dict[str, Packed]:
        """Packs the globals that the calling script sets outside the part that ranks rerun.

        A global that cannot be packed is left out, since the ranks may never use it.
        """
        main = vars(sys.modules["__main__"])
        packed: dict[str, Packed] = {}
        if not self._caller:
            return packed
        for name in self._caller.carried_names() & main.keys():
            with suppress(UsageError):
                packed[name] = self._pack(name, main[name])
        return packed

    def _pack(self, name: str, value: Any) -> Packed:
        """Pickles one value. It raises `UsageError` if that is impossible, or if the ranks would copy too much."""
        path = self._folder / f"value-{next(self._numbers)}"
        packed = Packed(path, [])

        def buffer_callback(buffer: pickle.PickleBuffer) -> bool:
            """Moves a large buffer to the shared file. Returning True tells pickle to keep the buffer itself."""
            if buffer.raw().nbytes < _SHARED_FROM:
                return True
            with open(path.with_suffix(".shared"), "ab") as shared:
                shared.write(bytes(-shared.tell() % _ALIGNMENT))
                start = shared.tell()
                size = shared.write(buffer.raw())
                packed.buffers.append(slice(start, start + size))
            return False

        with open(path, "wb") as file:
            try:
                _pickler(file, self._caller, buffer_callback).dump(value)
            except OSError:
                raise
            except Exception as error:
                raise UsageError(
                    f"`{name}` cannot be pickled, so it cannot reach the ranks ({error}); build it inside the factory"
                ) from None
            self._copied_bytes += file.tell()
        total_bytes = self._copied_bytes * self._ranks
        if self.is_heavy and total_bytes > _MOST_COPIED:
            raise UsageError(
                f"`{name}` would be copied into each rank, {total_bytes / 1e9:.1f} GB in all, and the "
                f"limit is {_MOST_COPIED / 1e9:g} GB: hold the data in large numpy arrays or tensors, which ranks "
                "share, or pass the path of a file"
            )
        return packed


def _pickler(file: IO[bytes], caller: Caller | None, buffer_callback: Any) -> Any:
    """Returns a cloudpickle pickler that hands the data of arrays and large tensors to `buffer_callback`."""
    base: Any = caller.pickler() if caller else cloudpickle.Pickler

    class Sharing(base):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            return _reduce_large_tensor(value) or super().reducer_override(value)

    return Sharing(file, 5, buffer_callback)


def _reduce_large_tensor(value: Any) -> tuple[Any, ...] | None:
    """Reduces a large, plain CPU tensor to a numpy array of its bytes, and returns None for any other value.

    torch would copy the tensor's data into the pickle. numpy offers it as a buffer, which can be shared.
    """
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or value.requires_grad or vars(value):
        return None
    is_plain = value.is_cpu and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    if not is_plain or value.nbytes < _SHARED_FROM or not value.is_contiguous() or value.is_conj() or value.is_neg():
        return None
    return _rebuild_tensor, (value.view(-1).view(torch.uint8).numpy(), value.dtype, value.shape)


def _rebuild_tensor(array: Any, dtype: Any, shape: Any) -> Any:
    return sys.modules["torch"].from_numpy(array).view(dtype).view(shape)


def _mapped(path: Path) -> memoryview:
    """Memory-maps a file copy-on-write, so that a rank's writes stay its own."""
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
