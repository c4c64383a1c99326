"""pytest's side of the templates: starts them, keeps them current, and talks to them."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..errors import LaunchError
from .environment import entry_command, search_path

# Native code reads these, where no watch on os.environ can see it.
_NATIVE_PREFIXES = (
    "PYTHON",
    "LD_",
    "DYLD_",
    "LC_",
    "LANG",
    "TZ",
    "TORCH",
    "PYTORCH",
    "MKL_",
    "KMP_",
    "ATEN_",
    "MALLOC",
)
_IMPORT_SECONDS = 600


class Template:
    def __init__(self, environment: dict[str, str], log: Path, guarded: list[str], *, terminal: bool) -> None:
        self._log = log
        self.running: set[int] = set()  # process ids
        ours, theirs = socket.socketpair()
        with theirs, log.open("wb") as errors:
            quiet = None if terminal else subprocess.DEVNULL
            self._process = subprocess.Popen(
                entry_command("template", theirs.fileno()),
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=quiet,
                stdout=quiet,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for pytest, which then ends the ranks in order
            )
        self.connection = Connection(ours.detach())
        self.send("guard", guarded)

    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: str, detail: object = None) -> None:
        try:
            self.connection.send((request, detail))
        except OSError:
            raise self._died() from None

    def receive(self) -> tuple[str, Any, Any]:
        try:
            return self.connection.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            raise self._died() from None

    def answer(self, tick: Callable[[], None] = lambda: None) -> tuple[Any, Any]:
        for _ in range(_IMPORT_SECONDS):
            if self.connection.poll(1):
                return self.receive()[1:]
            tick()
        raise LaunchError(f"the process that starts the ranks has not answered for {_IMPORT_SECONDS} s")

    def close(self, *, busy: bool) -> None:
        if busy:  # importing; no rank is alive meanwhile
            self._process.kill()
        with suppress(OSError):
            self.connection.send(("quit", None))
        self.connection.close()
        if self._process.wait() != 0:  # it could not end its ranks, so we do
            for pid in self.running:
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)

    def _died(self) -> LaunchError:
        said = self._log.read_text(errors="replace")[-2000:].strip()
        return LaunchError(
            f"the template process that starts the ranks died (exit code {self._process.wait()})\n{said}"
        )


class Pool:
    """One template per hash seed if ranks are forked; otherwise one that only starts commands."""

    def __init__(self, scratch: Path, guarded: list[str], *, forks: bool, terminal: bool) -> None:
        self.templates: list[Template] = []
        self._scratch, self._guarded, self._forks, self._terminal = scratch, guarded, forks, terminal
        self._wanted: dict[str, bool] = {}  # whether it is imported before any seeding
        self._loaded: dict[str, bool] | None = None
        self._unsafe: set[tuple[str, bool]] = set()
        self._environment: dict[str, str] = {}
        self._variables_read: set[str] = set()
        self._path: list[str] = []
        self._importing = False

    def learn(self, modules: dict[str, bool]) -> None:
        self._wanted.update(modules)

    def prepare(self, environment: dict[str, str], tick: Callable[[], None]) -> None:
        """Call this only while no rank is alive."""
        environment = {name: value for name, value in environment.items() if name != "PYTEST_CURRENT_TEST"}
        if not all(template.alive() for template in self.templates) or self._is_stale(environment):
            self.close()
        while True:
            if not self.templates:
                self._start(environment)
            if not self._forks or not (unsafe := self._preload(tick)):
                return
            self._unsafe |= unsafe
            self.close()

    def end_leftovers(self) -> None:
        """Ends whatever the ranks left running."""
        for template in self.templates:
            template.send("end leftovers")
        for template in self.templates:
            template.answer()

    def close(self) -> None:
        templates, self.templates, self._loaded = self.templates, [], None
        for template in templates:
            template.close(busy=self._importing)
        self._importing = False

    def _start(self, environment: dict[str, str]) -> None:
        self._environment, self._path = environment, search_path()
        for seed in (0, 1) if self._forks else (0,):
            own = {**environment, "PYTHONHASHSEED": str(seed), "TMPDIR": str(self._scratch)}
            self.templates.append(Template(own, self._scratch / f"log{seed}", self._guarded, terminal=self._terminal))

    def _preload(self, tick: Callable[[], None]) -> set[tuple[str, bool]]:
        modules = {
            name: early for name, early in self._wanted.items() if (name.partition(".")[0], early) not in self._unsafe
        }
        unsafe: set[tuple[str, bool]] = set()
        if modules != self._loaded:
            self._importing = True
            for template in self.templates:
                template.send("preload", modules)
            for template in self.templates:
                spoilers, self._variables_read = template.answer(tick)
                unsafe |= spoilers
            self._importing, self._loaded = False, modules
        return unsafe

    def _is_stale(self, environment: dict[str, str]) -> bool:
        changed = {name for name, _ in environment.items() ^ self._environment.items()}
        changed -= {
            "TORCHINDUCTOR_CACHE_DIR",
            "PYTORCH_NVML_BASED_CUDA_CHECK",
        } - self._environment.keys()  # set by imports
        matters = any(name in self._variables_read or name.startswith(_NATIVE_PREFIXES) for name in changed)
        return self._forks and (matters or search_path() != self._path)
