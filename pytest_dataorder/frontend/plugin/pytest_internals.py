"""Every use of pytest's private names."""

from __future__ import annotations

from typing import Any

import pytest


def parameters_of(item: pytest.Function) -> tuple[str, ...]:
    """The fixtures that the test function itself asks for."""
    return tuple(item._fixtureinfo.argnames)


def running_config() -> pytest.Config | None:
    """None outside pytest, and so in a rank."""
    return pytest.mark._config


def setattr_records(patch: pytest.MonkeyPatch) -> list[tuple[object, str, object]]:
    """For each attribute that it has set: the owner, the name and the old value."""
    return patch._setattr


def ini_value(config: pytest.Config, name: str) -> Any:
    """`[tool.pytest]` has typed values, and pytest takes only the declared type. Both 120 and "120" should do."""
    try:
        return config.getini(name)
    except (TypeError, pytest.UsageError):
        return config._inicfg[name].value
