"""Keeps the launcher's fork servers up to date with the libraries that ranks import, and with pytest's environment."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ..records.settings import Settings
from . import waits
from .environment import search_path
from .fork_server_client import ForkServerClient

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
        self._path: list[str] = []
        self._importing = False

    def learn(self, modules: dict[str, bool]) -> None:
        """Adds modules for the next `prepare` to preload."""
        self._wanted.update(modules)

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
                unsafe_here, self._variables_read = server.answer(tick)
                unsafe |= unsafe_here
            self._importing = False
            self._loaded = modules
        return unsafe

    def _is_stale(self, environment: dict[str, str]) -> bool:
        """Whether `sys.path`, or a variable that a preloaded library may have read, has changed since the start."""
        changed = {name for name, _ in environment.items() ^ self._environment.items()}
        changed -= _SET_BY_IMPORTS - self._environment.keys()
        matters = any(name in self._variables_read or name.startswith(_NATIVE_PREFIXES) for name in changed)
        return self._forks and (matters or search_path() != self._path)
