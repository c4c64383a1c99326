"""Every use of pytest's private names, kept together because a new pytest may change them."""

from __future__ import annotations

from typing import Any

import pytest


def parameters_of(item: pytest.Function) -> tuple[str, ...]:
    """Returns the names of the fixtures that the test function itself asks for."""
    return tuple(item._fixtureinfo.argnames)


def running_config() -> pytest.Config | None:
    """Returns the config of the running pytest. It is None outside pytest, and therefore in a rank."""
    return pytest.mark._config


def setattr_records(patch: pytest.MonkeyPatch) -> list[tuple[object, str, object]]:
    """Returns the owner, the name and the old value of each attribute that the `MonkeyPatch` has set."""
    return patch._setattr


def ini_value(config: pytest.Config, name: str) -> Any:
    """Reads an ini option, even if its value does not have the declared type.

    Values under `[tool.pytest]` are typed, and pytest accepts only the declared type. We accept both 120 and "120".
    """
    try:
        return config.getini(name)
    except (TypeError, pytest.UsageError):
        return config._inicfg[name].value
