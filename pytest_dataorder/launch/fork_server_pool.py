"""Keeps the templates current: with the libraries that ranks import, and with pytest's environment."""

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
    """One template per hash seed if ranks are forked; otherwise one that only starts commands."""

    def __init__(self, scratch: Path, guarded: list[str], settings: Settings) -> None:
        self.templates: list[ForkServerClient] = []
        self.patience = max(settings.timeout, waits.FOR_A_TEMPLATE)
        self._scratch, self._guarded = scratch, guarded
        self._forks, self._terminal = settings.launch == "fork", settings.debug is not None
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
            if self._importing:  # no rank is alive meanwhile
                template.kill()
            template.close()
        self._importing = False

    def _start(self, environment: dict[str, str]) -> None:
        self._environment, self._path = environment, search_path()
        for seed in (0, 1) if self._forks else (0,):
            own = {**environment, "PYTHONHASHSEED": str(seed), "TMPDIR": str(self._scratch)}
            log = self._scratch / f"log{id(self)}-{seed}"
            self.templates.append(ForkServerClient(own, log, self._guarded, self.patience, terminal=self._terminal))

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
        changed -= _SET_BY_IMPORTS - self._environment.keys()
        matters = any(name in self._variables_read or name.startswith(_NATIVE_PREFIXES) for name in changed)
        return self._forks and (matters or search_path() != self._path)
