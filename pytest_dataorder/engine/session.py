"""What cells share: the settings, the warm templates, and the data that sandboxed jobs have built."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..launch.launcher import Launcher
from ..records.settings import Settings
from .shared_data import SharedData


@dataclass
class Session:
    settings: Settings
    progress: Callable[[str], None] = lambda text: None
    show_output: Callable[[str], None] = lambda text: print(text, end="")
    warn_at_once: Callable[[str], None] = lambda text: print(f"dataorder: {text}", file=sys.stderr, flush=True)
    preload: tuple[str, ...] = ()  # modules that every rank will import
    coverage: Mapping[str, Any] | None = None
    shared_data: dict[Hashable, SharedData] = field(default_factory=dict)  # for each check of a sandboxed job

    @cached_property
    def launcher(self) -> Launcher:
        launcher = Launcher(self.settings)
        launcher.learn(dict.fromkeys(self.preload, True))
        return launcher

    def close(self) -> None:
        if launcher := vars(self).pop("launcher", None):
            launcher.close()
