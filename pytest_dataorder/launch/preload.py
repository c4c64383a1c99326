"""Imports libraries into a template, such that a fork of it behaves like a fresh interpreter."""

import gc
import importlib
import logging
import os
import pickle
import random
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from ..patching.patches import caller, patch
from ..records.launcher_variables import RANK_VARIABLES
from ..sandbox.bounds import Bounds, known_caches
from ..sandbox.children import confine_programs
from ..sandbox.confinement import made_by_imports
from ..sandbox.python_patches import divert
from .environment import SIMULATED_GPU_VARIABLE

# These read the rank when they are imported. `refresh` corrects the ones that keep it.
_RANK_READERS = ("torch", "torchmetrics", "lightning", "lightning_fabric", "pytorch_lightning")
_RANK_KEEPERS = ("lightning_utilities.core.rank_zero", "torchmetrics.utilities.prints")


class Preloader:
    def __init__(self) -> None:
        self.variables_read: set[str] = set()
        self._unseeded: list[random.Random] = []
        self._rank_was_read = self._warm = False

    def load(self, modules: dict[str, bool]) -> set[tuple[str, bool]]:
        """Returns the packages that must not be preloaded. If there are any, this template is spoiled.

        A rank that finds an import done does not repeat what it did. Draws from the global generators are
        missed only by an import that comes after the user's seeding; the others are marked as early.
        """
        unsafe = set()
        gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
        diverted = os.path.join(os.environ["TMPDIR"], f"imports-{os.getpid()}")
        made_by_imports[:] = [diverted]
        bounds = Bounds.around(diverted, os.environ["TMPDIR"], os.environ["TMPDIR"])
        with divert(bounds), confine_programs(bounds), self._watching():
            if not self._warm:
                from ..rank.main import warm_up  # only here, so that the watch sees what torch reads

                warm_up(gpu=SIMULATED_GPU_VARIABLE in os.environ)
                self._warm = True
            for name, early in modules.items():
                if name not in sys.modules:
                    threads, generators, self._rank_was_read = _threads(), None if early else _generators(), False
                    written = _written(diverted)
                    with suppress(Exception, SystemExit):  # a rank that needs it will show the error
                        importlib.import_module(name)
                    has_drawn = generators and _generators() != generators
                    if self._rank_was_read or _threads() > threads or has_drawn or _written(diverted) != written:
                        unsafe.add((name.partition(".")[0], early))
        # These are the template's to run. torch's alone would double the length of a short run.
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            finalizer.atexit = False
        logging._handlerList.clear()  # type: ignore[attr-defined]
        gc.freeze()  # a collection in a rank would copy every page
        gc.enable()
        return unsafe

    def refresh(self, rank: int) -> None:
        """Redoes, in a fork, what an import does once per process."""
        tempfile.tempdir = None
        for generator in self._unseeded:  # such as the one that names the caches of `datasets`
            generator.seed()
        for name in _RANK_KEEPERS:
            if name in sys.modules:
                sys.modules[name].rank_zero_only.rank = rank

    @contextmanager
    def _watching(self) -> Iterator[None]:
        copying: deque[str] = deque()  # a copy of the whole environment says nothing about what matters

        def note_copy(iterate: Any, environment: Any) -> Iterator[str]:
            copying.clear()
            copying.extend(names := list(iterate(environment)))
            return iter(names)

        def note_read(environment: Any, name: str) -> None:
            if copying and copying[0] == name:
                copying.popleft()
            else:
                self.variables_read.add(name)
                self._rank_was_read |= name in RANK_VARIABLES and _calling_package() not in _RANK_READERS

        def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if a is None:
                self._unseeded.append(generator)

        with (
            patch(type(os.environ), "__iter__").around(note_copy),
            patch(type(os.environ), "__getitem__").before(note_read),
            patch(random.Random, "seed").before(note_seed),
        ):
            yield


def _calling_package() -> str:
    frame = caller()
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _written(folder: str) -> list[str]:
    """But for caches, and for a library's own settings, which lie in a hidden folder."""
    found = []
    caches = [folder + cache for cache in known_caches()]
    for parent, folders, files in os.walk(folder):
        found += [f"{parent}/{name}" for name in files if name[0] != "."] if folders or files else [parent]
        folders[:] = [name for name in folders if name[0] != "." and f"{parent}/{name}" not in caches]
    return found


def _threads() -> int:
    return psutil.Process().num_threads()


def _generators() -> bytes:
    from ..rank.injection.noise import generator_states

    return pickle.dumps(generator_states())
