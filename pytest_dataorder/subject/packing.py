"""Pickles values for the ranks. Large arrays and tensors go into a file that all ranks map, and share."""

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

_SHARED_FROM = 1 << 16  # bytes
_ALIGNMENT = 64
_HEAVY = 200_000_000  # of which each rank has its own copy; then runs go one at a time
_MOST_COPIED = 2_000_000_000  # over all ranks of a run


@dataclass(frozen=True)
class Packed:
    path: Path
    buffers: list[slice]  # within the shared file

    def unpack(self) -> Any:
        shared = _mapped(self.path.with_suffix(".shared")) if self.buffers else memoryview(b"")
        with open(self.path, "rb") as file:
            return pickle.load(file, buffers=[shared[part] for part in self.buffers])


class Packer:
    def __init__(self, folder: Path, caller: Caller | None, ranks: int) -> None:
        self._folder, self._caller, self._ranks = folder, caller, ranks
        self._numbers, self._copied = count(), 0

    @property
    def is_heavy(self) -> bool:
        return self._copied > _HEAVY

    def pack(self, values: Mapping[str, Any]) -> dict[str, Packed]:
        return {name: self._pack(name, value) for name, value in values.items()}

    def pack_globals(self) -> dict[str, Packed]:
        """What the caller set after the part that ranks rerun. One that cannot be pickled may never be used there."""
        main, packed = vars(sys.modules["__main__"]), dict[str, Packed]()
        for name in self._caller.carried_names() & main.keys() if self._caller else ():
            with suppress(UsageError):
                packed[name] = self._pack(name, main[name])
        return packed

    def _pack(self, name: str, value: Any) -> Packed:
        packed = Packed(path := self._folder / f"value-{next(self._numbers)}", [])

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SHARED_FROM:
                return True
            with open(path.with_suffix(".shared"), "ab") as shared:
                shared.write(bytes(-shared.tell() % _ALIGNMENT))
                packed.buffers.append(slice(start := shared.tell(), start + shared.write(buffer.raw())))
            return False

        with open(path, "wb") as file:
            try:
                _pickler(file, self._caller, stays_inside).dump(value)
            except OSError:
                raise
            except Exception as error:
                raise UsageError(
                    f"`{name}` cannot be pickled, so it cannot reach the ranks ({error}); build it inside the factory"
                ) from None
            self._copied += file.tell()
        if self.is_heavy and self._copied * self._ranks > _MOST_COPIED:
            raise UsageError(
                f"`{name}` would be copied into each rank, {self._copied * self._ranks / 1e9:.1f} GB in all, and the "
                f"limit is {_MOST_COPIED / 1e9:g} GB: hold the data in large numpy arrays or tensors, which ranks "
                "share, or pass the path of a file"
            )
        return packed


def _pickler(file: IO[bytes], caller: Caller | None, stays_inside: Any) -> Any:
    kind: Any = caller.pickler() if caller else cloudpickle.Pickler

    class Sharing(kind):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            return _as_an_array(value) or super().reducer_override(value)

    return Sharing(file, 5, stays_inside)


def _as_an_array(value: Any) -> tuple[Any, ...] | None:
    """torch would copy a tensor into the pickle."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or value.requires_grad or vars(value):
        return None
    is_plain = value.is_cpu and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    if not is_plain or value.nbytes < _SHARED_FROM or not value.is_contiguous() or value.is_conj() or value.is_neg():
        return None
    return _as_a_tensor, (value.view(-1).view(torch.uint8).numpy(), value.dtype, value.shape)


def _as_a_tensor(array: Any, dtype: Any, shape: Any) -> Any:
    return sys.modules["torch"].from_numpy(array).view(dtype).view(shape)


def _mapped(path: Path) -> memoryview:
    with open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))  # a rank's writes stay its own
