"""Keeps what a sandboxed job downloads or builds, so that it does so once for a whole check.

Each run starts with the user's files as they are, so each would fetch its data set anew. Two rules prevent that:

- New files in a known cache move into the real cache after any run.
- New files of a check's first run move into a layer that its later runs see. Those are the files that data code made,
  and all others that were complete before the first batch.

That those others are data is a guess: a log or a lock file looks the same. If the guess may have changed a verdict,
`verify.py` checks the cell again without it.
"""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path

from ..disk import layers
from ..disk.files import remove_tree
from ..disk.journal import NO_OUTPUT_FOLDER, RunFolder
from ..records.sandbox import LAYERS
from .homes import last_two_names

_LARGEST_SETTINGS_BYTES = 1_000_000


class SharedData:
    """The layer of one check. All its cells use it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.has_guessed = False
        self._may_guess = True

    def take_from(self, run: RunFolder, *, was_called_off: bool) -> None:
        """Moves a run's new data files into the layer. Call it only while no other run is under way.

        A run that was called off may have left its files unfinished, so its list of data files is not used.
        """
        data_files = set() if was_called_off else run.data_files()
        for name in LAYERS:
            layer = run.home / name
            certain, others = [], []
            for path in layers.new_files(layer):
                if layers.BYTECODE in path or _is_among(path, data_files):
                    certain.append(path)
                else:
                    others.append(path)
            guessed = _likely_data(others, layer, run) if self._may_guess else []
            self.has_guessed |= bool(guessed)
            for path in (*certain, *guessed):
                if not layers.leads_through_a_link(self.folder / name, os.path.dirname(path)):
                    self._take(f"{layer}{path}", f"{self.folder / name}{path}")

    def stop_guessing(self) -> None:
        remove_tree(self.folder)
        self.has_guessed = self._may_guess = False

    @staticmethod
    def _take(source: str, target: str) -> None:
        with suppress(OSError):  # then each run makes that file itself
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if not os.path.lexists(target):
                os.rename(source, target)


def _likely_data(paths: list[str], layer: Path, run: RunFolder) -> list[str]:
    """The files that were complete before the first batch, apart from those in the job's output.

    That is a new folder which tells of this very run, or into which a job without `{dir}` writes as it trains.
    """
    first_batch_at = run.first_batch_at() or math.inf
    late = {path for path in paths if os.lstat(f"{layer}{path}").st_ctime_ns > first_batch_at}
    outputs = {_outermost_new(path) for path in paths if _names_the_run(Path(f"{layer}{path}"), run)}
    if run.marks(NO_OUTPUT_FOLDER):
        outputs |= set(map(_outermost_new, late))
    return [path for path in paths if path not in late and not _is_among(path, outputs)]


def _names_the_run(file: Path, run: RunFolder) -> bool:
    """Whether a file holds the run's own path, as a dump of the job's arguments or a link to its checkpoints does."""
    name = last_two_names(run.home)
    if file.is_symlink():
        return name in os.readlink(file)
    with suppress(OSError):
        return file.stat().st_size <= _LARGEST_SETTINGS_BYTES and name.encode() in file.read_bytes()
    return False


def _outermost_new(path: str) -> str:
    while not os.path.exists(os.path.dirname(path)):
        path = os.path.dirname(path)
    return path


def fill_the_caches(run: RunFolder) -> bool:
    """Moves a run's new downloads into the real caches. Returns whether that created a cache's folder."""
    entered = run.entered_sandbox()
    has_created = False
    for cache in entered.caches if entered else ():
        for name in LAYERS:
            redirected = Path(f"{run.home / name}{cache}")
            if redirected.is_dir() and not layers.leads_through_a_link(run.home / name, cache):
                with suppress(OSError):  # the user may not write to this cache
                    is_missing = not os.path.exists(cache)
                    os.makedirs(cache, exist_ok=True)
                    has_created |= is_missing
                    layers.move_without_replacing(redirected, Path(cache))
    return has_created


def is_data(path_in_home: str, data_files: set[str]) -> bool:
    """Whether data code made this file, which is given by its path in a run's home, such as `overlay/data/x`."""
    layer, _, path = path_in_home.partition("/")
    return layer in LAYERS and _is_among(f"/{path}", data_files)


def _is_among(path: str, paths: set[str]) -> bool:
    """Whether it is one of these files, or lies in one of these folders."""
    while path != "/" and path not in paths:
        path = os.path.dirname(path)
    return path != "/"
