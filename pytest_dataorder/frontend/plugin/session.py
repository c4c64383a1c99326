"""Keeps one engine `Session` for a whole pytest session. It is created for the first cell and closed with pytest."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import pytest

from ...engine.session import Session
from ...report.progress import Progress
from .flags import FLAGS

_SESSION = pytest.StashKey[Session]()
# Ranks import the test module, which imports these, so the fork servers preload them.
_IN_EVERY_TEST_MODULE = ("pytest", f"{__package__}.mark")


@contextmanager
def session_for(item: pytest.Item) -> Iterator[Session]:
    """Yields the shared session, set up to show this item's progress and warnings on pytest's terminal."""
    config = item.config
    if _SESSION not in config.stash:
        config.stash[_SESSION] = Session(config.stash[FLAGS].settings, preload=_IN_EVERY_TEST_MODULE)
        config.add_cleanup(config.stash[_SESSION].close)
    session = config.stash[_SESSION]
    progress = Progress(item.name, partial(_write, config), partial(_terminal_width, config))
    has_terminal = config.pluginmanager.has_plugin("terminalreporter") and not hasattr(config, "workerinput")
    if has_terminal and session.settings.debug is None:
        session.progress = progress.show
    if has_terminal:
        session.warn_at_once = lambda text: _write(config, f"\ndataorder: {text}\n")
    session.coverage = _coverage_options(config)
    try:
        yield session
    finally:
        progress.clear()


def _write(config: pytest.Config, text: str) -> None:
    with _uncaptured(config):
        config.get_terminal_writer().write(text, flush=True)


def _terminal_width(config: pytest.Config) -> int | None:
    with _uncaptured(config):
        return config.get_terminal_writer().fullwidth if sys.stdout.isatty() else None


def _uncaptured(config: pytest.Config) -> Any:
    """Returns a context manager that suspends pytest's output capture."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else nullcontext()


def _coverage_options(config: pytest.Config) -> dict[str, Any] | None:
    """Returns the coverage.py options for the ranks, so that pytest-cov finds their data when it combines.

    It returns None unless pytest-cov is measuring.
    """
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if not getattr(controller, "started", False):
        return None
    coverage = controller.cov  # type: ignore[union-attr]
    options = {name: coverage.get_option(f"run:{name}") for name in ("data_file", "source", "branch")}
    return {**options, "config_file": coverage.config.config_file or False}
