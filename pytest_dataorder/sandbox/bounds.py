"""Says where a sandboxed job may write, and where its other writes go.

A rank builds its `Bounds` and hands them to the other modules of the sandbox. Child processes get them as JSON in an
environment variable (`children.py`).
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ..records.sandbox import OVERLAY, is_within


class Bounds(NamedTuple):
    """The folders of one run's sandbox, as absolute paths."""

    diverted: str  # takes the writes that we redirect in Python, and mirrors the file system from its root
    scratch: str  # the run's own folder
    temporary: str  # shared by the runs of a cell
    free: Sequence[str]  # Python code writes here for real
    caches: Sequence[str] = ()  # here it may make new files. Some programs keep their checkpoints in a cache
    may_launch: bool = False  # the programs that it starts may be launchers, whose ranks have to connect
    shared: str = ""  # like `diverted`, but read-only: the data that the check's first run built
    writable: Sequence[str] = ()  # the kernel lets any program write here for real
    covered: Sequence[str] = ()  # the kernel redirects writes here, by an overlay mount

    @classmethod
    def around(cls, diverted: os.PathLike[str] | str, scratch: os.PathLike[str] | str, temporary: str) -> "Bounds":
        """Returns the bounds of a process that the kernel does not confine."""
        diverted, scratch, temporary = map(os.path.realpath, (diverted, scratch, temporary))
        free = [os.path.dirname(diverted), scratch, temporary, "/dev"]
        caches = [cache for cache in known_caches() if os.path.isdir(cache)]
        return cls(diverted, scratch, temporary, free, caches)

    def without_shared_memory(self) -> "Bounds":
        """Has what Python code writes to /dev/shm redirected too, since a job may keep its checkpoints there."""
        devices = [f"/dev/{name}" for name in os.listdir("/dev") if name != "shm"]
        return self._replace(free=[*(folder for folder in self.free if folder != "/dev"), *devices])

    @property
    def overlay(self) -> str:
        """The upper layer of the overlay mounts."""
        return os.path.join(os.path.dirname(self.diverted), OVERLAY)

    @property
    def open_to_programs(self) -> list[str]:
        """The folders in which Landlock has to allow writes. `free` may list single devices, which are no folders."""
        free = [folder for folder in self.free if os.path.dirname(folder) != "/dev"]
        return [*free, "/dev", *self.writable, *self.covered, *self.caches]

    def place_for(self, path: str | os.PathLike[str]) -> str:
        """Returns the place inside the run's folders to use instead of this path or URL."""
        path = os.fspath(path)
        if is_remote(path):
            return self.diverted + os.path.normpath(os.sep + path.replace("://", os.sep))
        real = os.path.realpath(os.path.expanduser(path.removeprefix("file://")))
        return real if is_within(real, [self.scratch]) else self.diverted + real


def is_remote(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def known_caches() -> list[str]:
    """The folders in which libraries keep downloads and compiled code, as the environment names them now.

    Only these outlive a check. The rest of ~/.cache and of HF_HOME is the user's: trackio keeps its runs there.
    """

    def from_environment(variable: str, default: str) -> str:
        return os.environ.get(variable) or default

    cache_home = from_environment("XDG_CACHE_HOME", "~/.cache")
    hugging_face = from_environment("HF_HOME", f"{cache_home}/huggingface")
    torch_home = from_environment("TORCH_HOME", f"{cache_home}/torch")
    folders = [
        from_environment("HF_HUB_CACHE", from_environment("HUGGINGFACE_HUB_CACHE", f"{hugging_face}/hub")),
        from_environment("HF_DATASETS_CACHE", f"{hugging_face}/datasets"),
        from_environment("HF_MODULES_CACHE", f"{hugging_face}/modules"),
        from_environment("HF_XET_CACHE", f"{hugging_face}/xet"),
        f"{torch_home}/hub",
        f"{torch_home}/kernels",
        from_environment("TORCH_EXTENSIONS_DIR", f"{cache_home}/torch_extensions"),
        from_environment("TORCHINDUCTOR_CACHE_DIR", ""),  # by default it lies in TMPDIR
        from_environment("TRITON_CACHE_DIR", from_environment("TRITON_HOME", "~") + "/.triton/cache"),
        from_environment("CUDA_CACHE_PATH", "~/.nv/ComputeCache"),
    ]
    caches = [os.path.realpath(os.path.expanduser(folder)) for folder in folders if folder]
    # A folder that holds the user's project or home is no cache, whatever a variable says.
    users_folders = [os.getcwd(), os.path.realpath(os.path.expanduser("~"))]
    return [cache for cache in caches if not any(is_within(folder, [cache]) for folder in users_folders)]
