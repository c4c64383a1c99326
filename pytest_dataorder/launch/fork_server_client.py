"""pytest's side of the fork servers.

A `ForkServerClient` starts one server, talks to it, and ends it. A `Pool` owns the clients, and keeps their servers up
to date with the libraries that ranks import and with pytest's environment.
"""

from __future__ import annotations

import _socket
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from ..errors import LaunchError
from ..records.settings import Settings
from . import cleanup, waits
from .cleanup import kill_trees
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
_SET_BY_IMPORTS = {"TORCHINDUCTOR_CACHE_DIR", "PYTORCH_NVML_BASED_CUDA_CHECK"}


class ForkServerClient:
    """A running fork server. If it dies or stops answering, the methods raise LaunchError."""

    def __init__(
        self, environment: dict[str, str], log: Path, guarded: list[str], patience: float, *, terminal: bool
    ) -> None:
        """Starts the server.

        `guarded` names the folders that it removes if pytest vanishes. `patience` is how many seconds it may go without
        answering or using the CPU.
        """
        self._log = log
        self._patience = patience
        self.running: set[int] = set()  # the ids of the live processes that it has started
        ours, theirs = _socket.socketpair()  # pytest-socket's --disable-socket blocks that of `socket`
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(min(patience, 1e6)), 0))
        with closing(theirs), log.open("wb") as errors, cleanup.held_back():
            quiet = None if terminal else subprocess.DEVNULL
            self._process = subprocess.Popen(
                entry_command("fork server", theirs.fileno()),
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
        except BlockingIOError:
            raise self.give_up() from None
        except OSError:
            raise self._died() from None

    def receive(self) -> tuple[str, Any, Any]:
        try:
            return self.connection.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            raise self._died() from None

    def answer(self, tick: Callable[[], None] = lambda: None) -> tuple[Any, Any]:
        """Waits for a reply and returns its two values, calling `tick` meanwhile.

        Imports can take minutes, so using the CPU counts as progress.
        """
        asked_at = worked_at = time.monotonic()
        cpu_seconds = 0.0
        while not self.connection.poll(waits.HEARTBEAT):
            now = time.monotonic()
            cpu_seconds_now = sum(psutil.Process(self._process.pid).cpu_times()[:2])
            if cpu_seconds_now != cpu_seconds:
                cpu_seconds, worked_at = cpu_seconds_now, now
            if now - worked_at > self._patience:
                raise self.give_up()
            longest = max(waits.FOR_IMPORTS, self._patience)
            if now - asked_at > longest:
                raise self.give_up(longest)
            tick()
        return self.receive()[1:]

    def give_up(self, seconds: float | None = None) -> LaunchError:
        """Kills a server that does not answer, and returns the error to raise."""
        self.kill()
        return LaunchError(
            f"the fork server that starts the ranks did not answer within {seconds or self._patience:g} s "
            "(--dataorder-timeout); if an import hangs in it, --dataorder-launch=spawn shows which"
        )

    def kill(self) -> None:
        if self.alive():
            kill_trees([psutil.Process(self._process.pid)])

    def close(self) -> None:
        with suppress(OSError):
            self.connection.send(("quit", None))
        self.connection.close()
        try:
            self._process.wait(self._patience)
        except subprocess.TimeoutExpired:
            self.kill()
        if self._process.wait() != 0:  # it could not end its ranks, so we do
            for pid in self.running:
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)

    def _died(self) -> LaunchError:
        end_of_log = self._log.read_text(errors="replace")[-2000:].strip()
        return LaunchError(
            f"the fork server that starts the ranks died (exit code {self._process.wait()})\n{end_of_log}"
        )


class Pool:
    """Has one fork server for each hash seed if ranks are forked, and otherwise one that only starts commands."""

    def __init__(self, scratch: Path, guarded: list[str], settings: Settings) -> None:
        self.servers: list[ForkServerClient] = []
        self.patience = max(settings.timeout, waits.FOR_A_FORK_SERVER)
        self._scratch = scratch
        self._guarded = guarded
        self._forks = settings.launch == "fork"
        self._terminal = settings.debug is not None
        self._wanted: dict[str, bool] = {}  # for each module, whether it is imported before any seeding
        self._loaded: dict[str, bool] | None = None
        self._unsafe: set[tuple[str, bool]] = set()  # what `Preloader.load` has ruled out
        self._environment: dict[str, str] = {}
        self._variables_read: set[str] = set()
        self._readers: set[tuple[str, str]] = set()  # pairs of a variable, and a preloaded module that read it
        self._set_by_jobs: set[str] = set()
        self._path: list[str] = []
        self._importing = False

    def learn(self, modules: dict[str, bool]) -> None:
        """Adds modules for the next `prepare` to preload."""
        self._wanted.update(modules)

    def learn_variables(self, names: frozenset[str]) -> bool:
        """Takes in the variables that a job has set. Returns whether a preloaded library has missed one of them."""
        self._set_by_jobs |= names
        return bool(self._imported_too_early())

    def prepare(self, environment: dict[str, str], tick: Callable[[], None]) -> None:
        """Starts or replaces the servers as needed, and has them preload. Call this only while no rank is alive."""
        environment = {name: value for name, value in environment.items() if name != "PYTEST_CURRENT_TEST"}
        if not all(server.alive() for server in self.servers) or self._is_stale(environment):
            self.close()
        while True:
            if not self.servers:
                self._start(environment)
            if not self._forks:
                return
            unsafe = self._preload(tick)
            if not unsafe:
                return
            # An unsafe import cannot be undone, so we start over without it.
            self._unsafe |= unsafe
            self.close()

    def end_leftovers(self) -> None:
        """Ends whatever the ranks left running."""
        for server in self.servers:
            server.send("end leftovers")
        for server in self.servers:
            server.answer()

    def close(self) -> None:
        servers, self.servers = self.servers, []
        self._loaded = None
        self._readers = set()
        for server in servers:
            if self._importing:  # no rank is alive meanwhile
                server.kill()
            server.close()
        self._importing = False

    def _start(self, environment: dict[str, str]) -> None:
        self._environment, self._path = environment, search_path()
        hash_seeds = (0, 1) if self._forks else (0,)
        for seed in hash_seeds:
            variables = {**environment, "PYTHONHASHSEED": str(seed), "TMPDIR": str(self._scratch)}
            log = self._scratch / f"log{id(self)}-{seed}"
            self.servers.append(ForkServerClient(variables, log, self._guarded, self.patience, terminal=self._terminal))

    def _preload(self, tick: Callable[[], None]) -> set[tuple[str, bool]]:
        """Has the servers import the wanted modules, and returns the packages that proved unsafe to preload."""
        modules = {
            name: early for name, early in self._wanted.items() if (name.partition(".")[0], early) not in self._unsafe
        }
        unsafe: set[tuple[str, bool]] = set()
        if modules != self._loaded:
            self._importing = True
            for server in self.servers:
                server.send("preload", modules)
            for server in self.servers:
                unsafe_here, (self._variables_read, self._readers) = server.answer(tick)
                unsafe |= unsafe_here
            self._importing = False
            self._loaded = modules
        return unsafe | self._imported_too_early()

    def _imported_too_early(self) -> set[tuple[str, bool]]:
        """Returns the preloaded packages that have read a variable which a job sets."""
        modules = [module for variable, module in self._readers if variable in self._set_by_jobs]
        return {(module.partition(".")[0], early) for module in modules for early in (False, True)}

    def _is_stale(self, environment: dict[str, str]) -> bool:
        """Whether `sys.path`, or a variable that a preloaded library may have read, has changed since the start."""
        changed = {name for name, _ in environment.items() ^ self._environment.items()}
        changed -= _SET_BY_IMPORTS - self._environment.keys()
        matters = any(name in self._variables_read or name.startswith(_NATIVE_PREFIXES) for name in changed)
        return self._forks and (matters or search_path() != self._path)
