"""The engine's session within a pytest session: made for the first cell, closed with pytest."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pytest

from ..engine.session import Session
from .flags import FLAGS

_QUIET_SECONDS = 8
_LOG_SECONDS = 30
_SESSION = pytest.StashKey[Session]()
_IN_EVERY_TEST_MODULE = ("pytest", f"{__package__}.mark")


@contextmanager
def session_for(item: pytest.Item) -> Iterator[Session]:
    config = item.config
    if _SESSION not in config.stash:
        config.stash[_SESSION] = Session(config.stash[FLAGS].settings, preload=_IN_EVERY_TEST_MODULE)
        config.add_cleanup(config.stash[_SESSION].close)
    session, progress = config.stash[_SESSION], _Progress(config, item.name)
    session.progress, session.coverage = progress.show, _coverage(config)
    try:
        yield session
    finally:
        progress.clear()


class _Progress:
    """One line that rewrites itself on a terminal, and an occasional one in a log."""

    def __init__(self, config: pytest.Config, name: str) -> None:
        self._config, self._name = config, name
        self._started = time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._live = False
        self._reporter = None if hasattr(config, "workerinput") else config.pluginmanager.get_plugin("terminalreporter")

    def show(self, text: str) -> None:
        now = time.monotonic()
        if self._reporter is None or now < self._due or self._config.stash[FLAGS].settings.debug is not None:
            return
        line = f"dataorder: {self._name}: {text}, {now - self._started:.0f} s"
        with self._uncaptured():
            if sys.stdout.isatty():
                width = self._config.get_terminal_writer().fullwidth
                self._write(("\r\x1b[K" if self._live else "\n") + line[1 - width :])
                self._live, self._due = True, now + 1
            else:
                self._write(f"\n{line} ")
                self._due = now + _LOG_SECONDS

    def clear(self) -> None:
        if self._live:
            with self._uncaptured():
                self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        self._config.get_terminal_writer().write(text, flush=True)

    def _uncaptured(self) -> Any:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()


def _coverage(config: pytest.Config) -> dict[str, Any] | None:
    """How ranks are to measure themselves, so that pytest-cov finds their data when it combines."""
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if not getattr(controller, "started", False):
        return None
    options = {name: controller.cov.get_option(f"run:{name}") for name in ("data_file", "source", "branch")}  # type: ignore[union-attr]
    return {**options, "config_file": controller.cov.config.config_file or False}  # type: ignore[union-attr]
