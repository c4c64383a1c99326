"""Imports libraries into a fork server, such that a fork of it still behaves like a fresh interpreter.

A rank that finds a module imported does not repeat what the import did. So an import is unsafe to preload if it reads
the rank, starts a thread, initialises CUDA, writes a file, or uses a global RNG after the user's code has seeded it.
"""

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
from ..records.launch_command import RANK_VARIABLES
from ..sandbox.bounds import Bounds, known_caches
from ..sandbox.children import confine_programs
from ..sandbox.confinement import made_by_imports
from ..sandbox.python_patches import redirect_writes
from .environment import SIMULATED_GPU_VARIABLE

# These read the rank when they are imported. `refresh` corrects the ones that keep it.
_RANK_READERS = ("torch", "torchmetrics", "lightning", "lightning_fabric", "pytorch_lightning")
_RANK_KEEPERS = ("lightning_utilities.core.rank_zero", "torchmetrics.utilities.prints")


class Preloader:
    """Imports modules in the fork server (`load`), and repairs their per-process state in each fork (`refresh`)."""

    def __init__(self) -> None:
        self.variables_read: set[str] = set()
        self.readers: set[tuple[str, str]] = set()  # pairs of a variable, and a module whose import read it
        self._importing = ""
        self._unseeded: list[random.Random] = []
        self._rank_was_read = self._warm = False

    def load(self, modules: dict[str, bool]) -> set[tuple[str, bool]]:
        """Imports the modules, each of which maps to whether it is early: imported before the user's seeding.

        Returns the packages that must not be preloaded, each with that flag. If there are any, this fork server has to
        be replaced.
        """
        unsafe = set()
        gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
        redirected = os.path.join(os.environ["TMPDIR"], f"imports-{os.getpid()}")
        made_by_imports[:] = [redirected]
        bounds = Bounds.around(redirected, os.environ["TMPDIR"], os.environ["TMPDIR"])
        with redirect_writes(bounds), confine_programs(bounds), self._watching():
            if not self._warm:
                from ..rank.main import warm_up  # only here, so that the watch sees what torch reads

                warm_up(gpu=SIMULATED_GPU_VARIABLE in os.environ)
                self._warm = True
            for name, early in modules.items():
                if name not in sys.modules and self._import_has_side_effects(name, redirected, is_early=early):
                    unsafe.add((name.partition(".")[0], early))
        # Exit handlers are the fork server's to run. torch's alone would double the length of a short run.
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

    def _import_has_side_effects(self, name: str, redirected: str, *, is_early: bool) -> bool:
        """Imports a module, and returns whether that did something which a forked rank would miss."""
        started = _what_is_started()
        rng_states = None if is_early else _rng_states()
        self._rank_was_read = False
        self._importing = name
        written = _written(redirected)
        with suppress(Exception, SystemExit):  # a rank that needs it will show the error
            importlib.import_module(name)
        has_used_rng = rng_states and _rng_states() != rng_states
        has_started = any(now > before for now, before in zip(_what_is_started(), started, strict=True))
        return bool(self._rank_was_read or has_started or has_used_rng or _written(redirected) != written)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Records which environment variables are read in this block, and which `random.Random`s get no seed."""
        copying: deque[str] = deque()  # a copy of the whole environment says nothing about what matters

        def note_copy(iterate: Any, environment: Any) -> Iterator[str]:
            copying.clear()
            names = list(iterate(environment))
            copying.extend(names)
            return iter(names)

        def note_read(environment: Any, name: str) -> None:
            if copying and copying[0] == name:
                copying.popleft()
            else:
                self.variables_read.add(name)
                if self._importing and _calling_package() != "torch":  # torch is preloaded in any case
                    self.readers.add((name, self._importing))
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
    """Lists the files and empty folders that imports have written into the redirected tree.

    Caches are left out, and so are hidden files and folders, where a library keeps its own settings.
    """
    paths = []
    caches = [folder + cache for cache in known_caches()]
    for parent, folders, files in os.walk(folder):
        if folders or files:
            paths += [f"{parent}/{name}" for name in files if name[0] != "."]
        else:
            paths.append(parent)
        folders[:] = [name for name in folders if name[0] != "." and f"{parent}/{name}" not in caches]
    return paths


def _what_is_started() -> tuple[int, bool]:
    """Returns the number of threads, and whether CUDA is initialised. A fork inherits neither."""
    return psutil.Process().num_threads(), sys.modules["torch"].cuda.is_initialized()


def _rng_states() -> bytes:
    from ..rank.injection.noise import generator_states

    return pickle.dumps(generator_states())
