"""Where a contained job may write, and where its other writes go."""

import os
from collections.abc import Sequence
from typing import NamedTuple

_CACHES = ("~/.cache", "~/.triton")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)


class Bounds(NamedTuple):
    diverted: str  # mirrors the file system from its root
    scratch: str  # the run's own folder
    temporary: str  # shared by the runs of a cell
    free: Sequence[str]
    caches: Sequence[str] = ()  # some programs keep their checkpoints in one, so these are not free
    may_launch: bool = False  # the programs that it starts may be launchers, whose ranks have to connect

    @classmethod
    def around(cls, diverted: os.PathLike[str] | str, scratch: os.PathLike[str] | str) -> "Bounds":
        import tempfile  # not before the stand-ins are in place

        diverted, scratch, temporary = map(os.path.realpath, (diverted, scratch, tempfile.gettempdir()))
        named = [*_CACHES, *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
        caches = [_outermost_missing(os.path.realpath(os.path.expanduser(cache))) for cache in named]
        # A folder that holds the user's project is no cache, whatever a variable says.
        caches = [cache for cache in caches if os.path.commonpath([cache, os.getcwd()]) != cache]
        return cls(diverted, scratch, temporary, [os.path.dirname(diverted), scratch, temporary, "/dev"], caches)

    def place_for(self, path: str | os.PathLike[str]) -> str:
        """Where a path or a URL lies inside the run's folder."""
        path = os.fspath(path)
        if is_remote(path):
            return self.diverted + os.path.normpath(os.sep + path.replace("://", os.sep))
        real = os.path.realpath(os.path.expanduser(path.removeprefix("file://")))
        return real if (real + os.sep).startswith(self.scratch + os.sep) else self.diverted + real


def is_remote(path: str) -> bool:
    return "://" in path and not path.startswith("file://")


def _outermost_missing(folder: str) -> str:
    while not os.path.exists(os.path.dirname(folder)):
        folder = os.path.dirname(folder)
    return folder
