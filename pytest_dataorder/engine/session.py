"""What cells share: the settings, the warm fork servers, and the data that sandboxed jobs have built."""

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
    """Lives as long as one pytest session, one command or one call of `dataorder.run`."""

    settings: Settings
    progress: Callable[[str], None] = lambda text: None  # is told what a long cell is doing
    show_output: Callable[[str], None] = lambda text: print(text, end="")
    warn_at_once: Callable[[str], None] = lambda text: print(f"dataorder: {text}", file=sys.stderr, flush=True)
    preload: tuple[str, ...] = ()  # modules that every rank will import
    coverage: Mapping[str, Any] | None = None  # the options of coverage.py, if ranks are to measure themselves
    shared_data: dict[Hashable, SharedData] = field(default_factory=dict)  # for each check of a sandboxed job

    @cached_property
    def launcher(self) -> Launcher:
        """Made on first use, with its scratch folder."""
        launcher = Launcher(self.settings)
        launcher.learn(dict.fromkeys(self.preload, True))
        return launcher

    def close(self) -> None:
        if launcher := vars(self).pop("launcher", None):
            launcher.close()
