"""Carries the user's code under test (the subject) to the ranks.

`frontend/` builds a `Subject`. For each cell, `engine/execute.py` has a `Packer` pickle its values, and writes a
`PackedSubject` to a file. Each rank calls `receive` to read the file, and then `PackedSubject.open` to get the factory.

Large arrays and tensors go into a separate file that all ranks memory-map, so the ranks share one copy of them.
"""

from __future__ import annotations

import importlib
import marshal
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import count
from pathlib import Path
from typing import IO, Any

import cloudpickle

from ..errors import UsageError
from .caller import MODULE, Caller

SUBJECT_VARIABLE = "DATAORDER_SUBJECT"  # It holds the path of the pickled `PackedSubject`.

# This maps a module's name to its file, or a namespace package's name to its folders.
Sources = Mapping[str, "str | list[str]"]

# All sizes are in bytes.
_SHARED_FROM = 1 << 16  # A buffer of at least this size goes into the shared file.
_ALIGNMENT = 64
_HEAVY = 200_000_000  # If each rank copies more than this, runs go one at a time.
_MOST_COPIED = 2_000_000_000  # The limit on the copies of all ranks of a run together.


@dataclass(frozen=True)
class Subject:
    """The factory under test, and where it lives."""

    factory: Callable[..., Any]
    module: str | None
    path: Path | None
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    conftest: Path | None = None  # The file that `import conftest` means for this test. Several can share the name.
    job_by_name: bool = False  # Pass `job` by keyword, since a test may list it anywhere among its fixtures.
    caller: Caller | None = None
    lock_entry_index: int = 0  # How many other factories of the same name asked for a lock entry before this one.
    is_a_script: bool = False  # True if it is known to be a script without running the factory.
    likely_imports: tuple[str, ...] = ()  # Modules worth preloading that no module in this process points to.


@dataclass(frozen=True)
class PackedSubject:
    """A subject on its way to the ranks. Its values stay pickled until the modules in `sources` can be imported."""

    sources: Sources
    module: str | None
    module_code: bytes | None
    folder: Path | None  # The folder of the test's file.
    job_by_name: bool
    functions: Mapping[str, Packed]  # The factory, and the options that are functions.
    arguments: Mapping[str, Packed]
    coverage: Mapping[str, Any] | None
    caller: Caller | None
    caller_globals: Mapping[str, Packed]

    def open(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Imports the user's module or script, and returns the unpickled `functions` and `arguments`."""
        if self.module and self.module in self.sources:
            importlib.import_module(self.module)
        if self.caller and (self.module == "__main__" or self.caller_globals):
            vars(importlib.import_module(MODULE)).update(_unpickled(self.caller_globals))
        return _unpickled(self.functions), _unpickled(self.arguments)


def _unpickled(packed: Mapping[str, Packed]) -> dict[str, Any]:
    return {name: value.unpack() for name, value in packed.items()}


class SourceFinder:
    """An import finder that loads the user's modules from where pytest found them, which may be off `sys.path`."""

    def __init__(self, packed: PackedSubject) -> None:
        self._packed = packed

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        source = self._packed.sources.get(name)
        if isinstance(source, list):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = source
            return spec
        if source and name == self._packed.module and self._packed.module_code:
            return spec_from_file_location(name, source, loader=_Precompiled(name, source, self._packed.module_code))
        return spec_from_file_location(name, source) if source else None


class _Precompiled(SourceFileLoader):
    """Loads a module from the bytecode that `compiled` made, so that a rank need not compile it."""

    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(self._code)


def compiled(module: str | None, sources: Sources) -> bytes | None:
    """Returns the marshalled bytecode of a module, or None if `sources` has no file for it.

    pytest caches only its own rewrite of a test module, so without this each rank might have to compile it.
    """
    source = sources.get(module or "")
    return marshal.dumps(SourceFileLoader("", source).get_code("")) if isinstance(source, str) else None


def read() -> PackedSubject:
    """Reads this process's subject, without making its modules importable."""
    return pickle.loads(Path(os.environ[SUBJECT_VARIABLE]).read_bytes())  # type: ignore[no-any-return]


def receive() -> PackedSubject:
    """Reads this process's subject and makes its modules importable."""
    packed = read()
    finders: list[Any] = [SourceFinder(packed)]
    if packed.caller:
        finders.append(packed.caller)
    sys.meta_path[:0] = finders
    return packed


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
