"""What cells share: the settings and the warm templates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..launch.launcher import Launcher
from ..model.settings import Settings


@dataclass
class Session:
    settings: Settings
    progress: Callable[[str], None] = lambda text: None
    show_output: Callable[[str], None] = lambda text: print(text, end="")
    preload: tuple[str, ...] = ()  # modules that every rank will import
    coverage: Mapping[str, Any] | None = None

    @cached_property
    def launcher(self) -> Launcher:
        launcher = Launcher(self.settings)
        launcher.learn(dict.fromkeys(self.preload, True))
        return launcher

    def close(self) -> None:
        if launcher := vars(self).pop("launcher", None):
            launcher.close()
