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
from .status import Status


@dataclass
class Session:
    """Lives as long as one pytest session, one command or one call of `dataorder.run`."""

    settings: Settings
    status: Status = field(default_factory=Status)  # of the cell that is being checked
    show_progress: Callable[[Status], None] = lambda status: None  # is called several times a second
    show_output: Callable[[str], None] = lambda text: print(text, end="")
    warn_at_once: Callable[[str], None] = lambda text: print(f"dataorder: {text}", file=sys.stderr, flush=True)
    preload: tuple[str, ...] = ()  # modules that every rank will import
    coverage: Mapping[str, Any] | None = None  # the options of coverage.py, if ranks are to measure themselves
    shared_data: dict[Hashable, SharedData] = field(default_factory=dict)  # for each check of a sandboxed job
    slow_launches: set[str] = field(default_factory=set)  # those that the user has been told about

    @cached_property
    def launcher(self) -> Launcher:
        """Made on first use, with its scratch folder."""
        launcher = Launcher(self.settings)
        launcher.learn(dict.fromkeys(self.preload, True))
        return launcher

    def close(self) -> None:
        if launcher := vars(self).pop("launcher", None):
            launcher.close()
