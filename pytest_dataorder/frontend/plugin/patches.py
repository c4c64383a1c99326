"""Warns of patches that a test or its fixtures made in the pytest process, since the ranks do not see them.

Other plugins patch things for their own ends, as pytest-mock does `assert_called`. A patch does not tell who made it,
so we go by when it appeared: before the first test, or while an installed plugin's fixture was set up.
"""

from __future__ import annotations

import gc
import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pytest

from .marking import FOREIGN_PATCHES, checks_a_job
from .pytest_internals import parameters_of, setattr_records


class _Patch(NamedTuple):
    record: object  # its library's own object, by which we know it again
    name: str


def note_those_so_far(config: pytest.Config) -> None:
    config.stash[FOREIGN_PATCHES] = {id(patch.record): patch.record for patch in _patches_in_force()}


@contextmanager
def noting_those_of_a_plugin(fixture: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> Iterator[None]:
    """Goes around the set-up of any fixture."""
    if not _is_a_plugins_own(fixture, request.node):
        yield
        return
    before = {id(patch.record): patch.record for patch in _patches_in_force()}
    yield
    for patch in _patches_in_force():
        if id(patch.record) not in before:
            request.config.stash[FOREIGN_PATCHES][id(patch.record)] = patch.record


def warn_of_the_users(item: pytest.Function) -> None:
    foreign = item.config.stash.get(FOREIGN_PATCHES, {})
    names = [f"`{patch.name}`" for patch in _patches_in_force() if id(patch.record) not in foreign]
    if names:
        message = (
            f"{', '.join(dict.fromkeys(names))}: patched in the pytest process only; "
            "the ranks are new processes and see the original, so patch inside the factory"
        )
        warnings.warn_explicit(message, pytest.PytestWarning, str(item.path), (item.location[1] or 0) + 1)


def _is_a_plugins_own(fixture: pytest.FixtureDef[Any], node: object) -> bool:
    """A plugin's fixture that a test asks for by name patches on that test's behalf."""
    if isinstance(node, pytest.Function) and (not checks_a_job(node) or fixture.argname in parameters_of(node)):
        return False
    module = sys.modules.get(fixture.func.__module__)
    is_installed = "-packages" in str(getattr(module, "__file__", ""))
    return is_installed and not fixture.func.__module__.startswith(("_pytest.", "pytest_dataorder."))


def _patches_in_force() -> Iterator[_Patch]:
    """No registry lists those of a `with` block, so we ask the garbage collector."""
    mock_patch = getattr(sys.modules.get("unittest.mock"), "_patch", pytest.MonkeyPatch)
    for patch in gc.get_referrers(pytest.MonkeyPatch, mock_patch):
        if type(patch) is pytest.MonkeyPatch:
            for record in setattr_records(patch):
                target, name, _ = record
                home = target.__name__ if inspect.ismodule(target) else getattr(target, "__module__", "")
                if not str(home).startswith(("_pytest", "pytest", "sys")):
                    yield _Patch(record, name)
        elif type(patch) is mock_patch and hasattr(patch, "temp_original"):
            yield _Patch(patch, vars(patch)["attribute"])
