"""Where a sandboxed job may write, and where its other writes go. Its child processes get this through a variable."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ..records.sandbox import OVERLAY, is_within


class Bounds(NamedTuple):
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
        """The bounds of a process that the kernel does not confine."""
        diverted, scratch, temporary = map(os.path.realpath, (diverted, scratch, temporary))
        free = [os.path.dirname(diverted), scratch, temporary, "/dev"]
        caches = [cache for cache in known_caches() if os.path.isdir(cache)]
        return cls(diverted, scratch, temporary, free, caches)

    @property
    def overlay(self) -> str:
        """The upper layer of the overlay mounts."""
        return os.path.join(os.path.dirname(self.diverted), OVERLAY)

    @property
    def open_to_programs(self) -> list[str]:
        """The folders in which Landlock has to allow writes."""
        return [*self.free, *self.writable, *self.covered, *self.caches]

    def place_for(self, path: str | os.PathLike[str]) -> str:
        """Where a path or a URL lies inside the run's folder."""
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

    def named(variable: str, default: str) -> str:
        return os.environ.get(variable) or default

    cache_home = named("XDG_CACHE_HOME", "~/.cache")
    hugging_face = named("HF_HOME", f"{cache_home}/huggingface")
    torch_home = named("TORCH_HOME", f"{cache_home}/torch")
    folders = [
        named("HF_HUB_CACHE", named("HUGGINGFACE_HUB_CACHE", f"{hugging_face}/hub")),
        named("HF_DATASETS_CACHE", f"{hugging_face}/datasets"),
        named("HF_MODULES_CACHE", f"{hugging_face}/modules"),
        named("HF_XET_CACHE", f"{hugging_face}/xet"),
        f"{torch_home}/hub",
        f"{torch_home}/kernels",
        named("TORCH_EXTENSIONS_DIR", f"{cache_home}/torch_extensions"),
        named("TORCHINDUCTOR_CACHE_DIR", ""),  # by default it lies in TMPDIR
        named("TRITON_CACHE_DIR", named("TRITON_HOME", "~") + "/.triton/cache"),
        named("CUDA_CACHE_PATH", "~/.nv/ComputeCache"),
    ]
    caches = [os.path.realpath(os.path.expanduser(folder)) for folder in folders if folder]
    # A folder that holds the user's project or home is no cache, whatever a variable says.
    own = [os.getcwd(), os.path.realpath(os.path.expanduser("~"))]
    return [cache for cache in caches if not any(is_within(folder, [cache]) for folder in own)]
