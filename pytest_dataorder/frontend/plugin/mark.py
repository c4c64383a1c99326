"""Provides `dataorder.resume_matrix`: a real pytest mark whose tests cannot pass unnoticed when the plugin is off."""

import sys

import pytest

from .marking import MARK, MARK_HELP
from .pytest_internals import running_config


class _Disabled:
    """A tiny plugin that fails every marked test. It is registered only when the real plugin is disabled."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.get_closest_marker(MARK):
            pytest.fail(
                "the pytest-dataorder plugin is disabled, so nothing was checked: run pytest -p dataorder", False
            )


def _guarded_mark() -> pytest.MarkDecorator:
    """Returns the mark, and registers `_Disabled` first if pytest is running without our plugin."""
    config = running_config()
    plugins = config and config.pluginmanager
    if not config or not plugins:
        return pytest.mark.resume_matrix
    is_enabled = plugins.is_registered(sys.modules[__package__])
    if not is_enabled and not plugins.has_plugin("dataorder-off"):
        config.addinivalue_line("markers", MARK_HELP)
        plugins.register(_Disabled(), "dataorder-off")
    return pytest.mark.resume_matrix


resume_matrix: pytest.MarkDecorator


def __getattr__(name: str) -> pytest.MarkDecorator:
    # The mark is looked up at each use, since one process can run pytest several times.
    if name != MARK:
        raise AttributeError(name)
    return _guarded_mark()
