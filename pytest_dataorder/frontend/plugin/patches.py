"""Warns about patches that a test or its fixtures made in the pytest process, since the ranks do not see them.

Other plugins patch things for their own purposes, as pytest-mock does with `assert_called`. A patch does not tell who
made it, so we go by when it appeared. It is ignored if that was before the first test, or while an installed plugin's
fixture was being set up.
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
    record: object  # pytest's or mock's own object for the patch. Its id() identifies the patch.
    name: str  # The name of the patched attribute.


def ignore_existing_patches(config: pytest.Config) -> None:
    """Marks every patch that is active now as not the user's. It is called once, before the first test."""
    config.stash[FOREIGN_PATCHES] = {id(patch.record): patch.record for patch in _active_patches()}


@contextmanager
def ignoring_plugin_patches(fixture: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> Iterator[None]:
    """Wraps the set-up of any fixture. If that is a plugin's fixture, its new patches are marked as not the user's."""
    if not _patches_for_a_plugin(fixture, request.node):
        yield
        return
    before = {id(patch.record): patch.record for patch in _active_patches()}
    yield
    for patch in _active_patches():
        if id(patch.record) not in before:
            request.config.stash[FOREIGN_PATCHES][id(patch.record)] = patch.record


def warn_about_user_patches(item: pytest.Function) -> None:
    """Issues one pytest warning, at the test's line, that names the active patches which the user made."""
    foreign = item.config.stash.get(FOREIGN_PATCHES, {})
    names = [f"`{patch.name}`" for patch in _active_patches() if id(patch.record) not in foreign]
    if names:
        message = (
            f"{', '.join(dict.fromkeys(names))}: patched in the pytest process only; "
            "the ranks are new processes and see the original, so patch inside the factory"
        )
        line_number = (item.location[1] or 0) + 1
        warnings.warn_explicit(message, pytest.PytestWarning, str(item.path), line_number)


def _patches_for_a_plugin(fixture: pytest.FixtureDef[Any], node: object) -> bool:
    """True if the fixture comes from another installed plugin, and patches for that plugin's own purposes.

    A fixture that the test asks for by name patches on the test's behalf, so it does not count.
    """
    if isinstance(node, pytest.Function) and (not checks_a_job(node) or fixture.argname in parameters_of(node)):
        return False
    module = sys.modules.get(fixture.func.__module__)
    is_installed = "-packages" in str(getattr(module, "__file__", ""))
    return is_installed and not fixture.func.__module__.startswith(("_pytest.", "pytest_dataorder."))


def _active_patches() -> Iterator[_Patch]:
    """Yields the active patches of `monkeypatch` and `unittest.mock.patch`.

    No registry lists the patches of a `with` block, so we ask the garbage collector for the patch objects.
    """
    mock_patch = getattr(sys.modules.get("unittest.mock"), "_patch", pytest.MonkeyPatch)
    for patch in gc.get_referrers(pytest.MonkeyPatch, mock_patch):
        if type(patch) is pytest.MonkeyPatch:
            for record in setattr_records(patch):
                target, name, _ = record
                module_name = target.__name__ if inspect.ismodule(target) else getattr(target, "__module__", "")
                if not str(module_name).startswith(("_pytest", "pytest", "sys")):
                    yield _Patch(record, name)
        elif type(patch) is mock_patch and hasattr(patch, "temp_original"):  # mock sets this while it is active.
            yield _Patch(patch, vars(patch)["attribute"])
