"""Wrappers for the libraries that open files in native code, which `files.py` and audit events cannot see.

A wrapper replaces the path among a call's arguments by its redirected location. Targets are named as text, so that no
library is imported here. `python_patches.py` installs the wrappers.
"""

import os
from collections.abc import Callable
from functools import partial
from stat import S_ISREG
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..patching.patches import Function, Patch, patch
from .bounds import is_remote
from .files import use_of
from .paths import CHANGE, OVERWRITE, READ, Use, argument, entry_of, located, with_argument
from .redirector import Redirector
from .services import refuse_to_send

_LARGE_BYTES = 100_000_000  # a dataset, which is too slow to copy in every run


class _PathParameter(NamedTuple):
    """The parameter of a library's function that holds a path, and what the function does with that path."""

    position: int
    name: str
    use: Use | Callable[[tuple[Any, ...], dict[str, Any]], Use]


def _by_mode(position: int) -> Callable[[tuple[Any, ...], dict[str, Any]], Use]:
    """For a function whose `mode` argument, at this position, decides the use. h5py spells "x" as "w-"."""
    return lambda args, kwargs: use_of((argument(args, kwargs, position, "mode") or "r").replace("w-", "x"))


def _if_shared(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Use:
    """torch's `from_file` writes through to the file only if its `shared` argument is true."""
    return CHANGE if argument(args, kwargs, 1, "shared") else READ


_PATHS = {
    ("torch.serialization:_open_zipfile_writer_file", "__init__"): _PathParameter(1, "name", OVERWRITE),
    ("torch:_C.PyTorchFileWriter", "__init__"): _PathParameter(1, "file_name", OVERWRITE),
    ("torch:_C.PyTorchFileReader", "__init__"): _PathParameter(1, "file_name", READ),
    ("torch:_C.ScriptModule", "save"): _PathParameter(1, "filename", OVERWRITE),
    ("torch:_C.ScriptFunction", "save"): _PathParameter(1, "filename", OVERWRITE),
    ("torch:_C", "import_ir_module"): _PathParameter(1, "filename", READ),
    ("torch:UntypedStorage", "from_file"): _PathParameter(0, "filename", _if_shared),
    ("torch.profiler.profiler:_KinetoProfile", "export_chrome_trace"): _PathParameter(1, "path", OVERWRITE),
    ("safetensors", "serialize_file"): _PathParameter(1, "filename", OVERWRITE),
    ("safetensors", "safe_open"): _PathParameter(0, "filename", READ),
    ("tokenizers:Tokenizer", "save"): _PathParameter(1, "path", OVERWRITE),
    ("tokenizers:Tokenizer", "from_file"): _PathParameter(0, "path", READ),
    ("h5py:File", "__init__"): _PathParameter(1, "name", _by_mode(2)),
    ("cv2", "imwrite"): _PathParameter(0, "filename", OVERWRITE),
    ("cv2", "imread"): _PathParameter(0, "filename", READ),
    ("pyarrow", "memory_map"): _PathParameter(0, "path", _by_mode(1)),
    ("pyarrow", "OSFile"): _PathParameter(0, "path", _by_mode(1)),
    ("pyarrow.ipc:RecordBatchFileWriter", "__init__"): _PathParameter(1, "sink", OVERWRITE),
    ("pyarrow.ipc:RecordBatchStreamWriter", "__init__"): _PathParameter(1, "sink", OVERWRITE),
    ("pyarrow.csv", "write_csv"): _PathParameter(1, "output_file", OVERWRITE),
    ("pyarrow.csv", "read_csv"): _PathParameter(0, "input_file", READ),
    ("pyarrow.feather", "write_feather"): _PathParameter(1, "dest", OVERWRITE),
    ("pyarrow.feather", "read_table"): _PathParameter(0, "source", READ),
    ("pyarrow.dataset", "write_dataset"): _PathParameter(1, "base_dir", CHANGE),
    ("pyarrow.parquet.core", "read_table"): _PathParameter(0, "source", READ),
    ("pyarrow.parquet.core:ParquetFile", "__init__"): _PathParameter(1, "source", READ),
}
# The methods of pyarrow's file systems that write. Parquet goes through the first.
_ARROW_WRITES = {"open_output_stream": OVERWRITE, "open_append_stream": CHANGE}
_ARROW_CHANGES = ("create_dir", "delete_dir", "delete_dir_contents", "delete_file", "move", "copy_file")


def wrappers() -> dict[Patch, Function]:
    """Returns a wrapper for each of these functions. It takes the redirector, the real function and its arguments."""
    by_patch: dict[Patch, Function] = {
        patch(*target): partial(_on_a_path, parameter) for target, parameter in _PATHS.items()
    }
    for name in (*_ARROW_WRITES, *_ARROW_CHANGES):
        by_patch[patch("pyarrow._fs:FileSystem", name)] = partial(_on_a_file_system, name)
    return by_patch | {
        patch("sqlite3.dbapi2", "connect"): _connect_sqlite,
        patch("numpy:memmap", "__new__"): _open_memmap,
    }


def _on_a_path(parameter: _PathParameter, redirector: Redirector, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Redirects a local path, and refuses a write to a remote one."""
    given = argument(args, kwargs, parameter.position, parameter.name)
    use = parameter.use if isinstance(parameter.use, Use) else parameter.use(args, kwargs)
    if _is_local(kwargs.get("filesystem")) and not (isinstance(given, str) and is_remote(given)):
        args, kwargs = with_argument(args, kwargs, parameter.position, parameter.name, located(redirector, use, given))
    elif use.writes:
        refuse_to_send(f"a file to {given}")
    return call(*args, **kwargs)


def _on_a_file_system(name: str, redirector: Redirector, call: Function, system: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps the method `name` of pyarrow's file systems."""
    given = argument(args, kwargs, 0, "src" if name in ("move", "copy_file") else "path")
    if not _is_local(system):
        if not system.type_name.startswith("py::"):  # such a file system is Python code, which is sandboxed itself
            refuse_to_send(f"`{name}` of {given} to {system.type_name}")
    elif name in _ARROW_WRITES:
        args, kwargs = with_argument(args, kwargs, 0, "path", located(redirector, _ARROW_WRITES[name], given))
    else:
        # fsspec makes the same change through Python's file functions, which are redirected.
        from fsspec.implementations.local import LocalFileSystem  # which torch depends on
        from pyarrow.fs import FSSpecHandler, PyFileSystem

        system = PyFileSystem(FSSpecHandler(LocalFileSystem()))
    return call(system, *args, **kwargs)


def _connect_sqlite(redirector: Redirector, call: Function, database: Any, *args: Any, **kwargs: Any) -> Any:
    """Redirects a database. A large one is opened read-only instead of being copied."""
    path, query = os.fsdecode(database), ""
    if is_uri := path.startswith("file:"):
        path, _, query = unquote(path.removeprefix("file:")).partition("?")
    if path in ("", ":memory:") or "mode=memory" in query:
        return call(database, *args, **kwargs)
    if _is_large(redirector, path):
        is_uri = True
        query = "mode=ro"
        kwargs = {**kwargs, "uri": True}
    location = located(redirector, READ if "mode=ro" in query else CHANGE, path)
    return call(f"file:{quote(location)}?{query}" if is_uri else location, *args, **kwargs)


def _open_memmap(redirector: Redirector, call: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Opens a large file in mode "c", which keeps changes in memory. numpy's default, "r+", would have it copied."""
    is_writable = argument(args, kwargs, 3, "mode", "r+") in ("r+", "readwrite")
    if is_writable and _is_large(redirector, argument(args, kwargs, 1, "filename")):
        if len(args) <= 3:
            kwargs = {**kwargs, "mode": "r+"}  # `with_argument` replaces only an argument that is there
        args, kwargs = with_argument(args, kwargs, 3, "mode", "c")
    return call(*args, **kwargs)


def _is_large(redirector: Redirector, path: Any) -> bool:
    """Whether opening this path for writing would copy a large file."""
    entry = entry_of(redirector, path, follow=True)
    if entry is None or not S_ISREG(entry.real) or not redirector.would_copy(entry):
        return False
    return os.path.getsize(entry.path) > _LARGE_BYTES


def _is_local(system: Any) -> bool:
    return system is None or getattr(system, "type_name", None) == "local"
