"""Guards against tests that would pass without checking anything, or would check something other than they seem to.

The hooks and the `job` fixture in `__init__.py` call these guards. Most of them fail the test.

A patch that a test or its fixtures made in the pytest process gets a warning, since the ranks do not see it. Other
plugins patch things for their own purposes, as pytest-mock does with `assert_called`. A patch does not tell who made
it, so we go by when it appeared. It is ignored if that was before the first test, or while an installed plugin's
fixture was being set up.
"""

from __future__ import annotations

import gc
import inspect
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import pytest

from .marking import CELLS, FOREIGN_PATCHES, MARK, checks_a_job, selection_of
from .pytest_internals import parameters_of, setattr_records

_OUTPUT_ADVICE = "what ranks print shows up as the test's captured output"
# These fixtures act on the pytest process, so a body that runs in the ranks cannot use them. Each maps to our advice.
_PYTEST_ONLY_FIXTURES = {
    "monkeypatch": "patch inside the body, with unittest.mock.patch or os.environ",
    "mocker": "patch inside the body, with unittest.mock.patch",
    **dict.fromkeys(
        ("capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys", "caplog", "recwarn"), _OUTPUT_ADVICE
    ),
    **dict.fromkeys(
        ("request", "pytestconfig", "cache", "record_property", "subtests", "pytester", "tmp_path_factory"),
        "take what you need from it in a fixture of your own, and ask for that",
    ),
    "check_resume": "ask for only one of the two",
}


def before_call(item: pytest.Item) -> None:
    """Fails a marked test if the mark is misplaced, if nothing would be checked, or if its body cannot run in ranks."""
    __tracebackhide__ = True
    function = getattr(item, "obj", None)
    if not isinstance(item, pytest.Function) or selection_of(item) is None:
        _fail(
            f"{MARK} goes on a plain test function, class or module, not in pytest.param; "
            "in a unittest.TestCase call dataorder.run(factory)"
        )
    parameters = parameters_of(item)
    if "job" not in parameters:
        if "check_resume" not in item.fixturenames:
            _fail(f"a test marked {MARK} has to ask for `job` or `check_resume`; as it is, nothing would be checked")
        return
    if hasattr(function, "is_hypothesis_test") or inspect.iscoroutinefunction(function):
        _fail("a body that asks for `job` is a plain function that runs in the ranks; use check_resume(factory) here")
    for name in parameters:
        if name in _PYTEST_ONLY_FIXTURES:
            _fail(
                f"`{name}` acts on the pytest process, and a body that asks for `job` runs in the ranks: "
                f"{_PYTEST_ONLY_FIXTURES[name]}; or run the body in pytest and hand a factory to check_resume"
            )


def after_call(item: pytest.Item) -> None:
    """Fails a marked test that has finished without checking anything."""
    __tracebackhide__ = True
    if CELLS not in item.stash:
        _fail("the test never called check_resume(factory), so nothing was checked")


def absent_job(item: pytest.Item) -> object:
    """Returns the value of the `job` fixture in the pytest process: a placeholder, since only ranks have a job."""
    __tracebackhide__ = True
    if not item.get_closest_marker(MARK):
        _fail(f"`job` exists only in a test marked with @dataorder.{MARK}")
    return _AbsentJob()


class _AbsentJob:
    """A placeholder for `job` that fails the test as soon as a fixture reads one of its public attributes."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _fail(
            f"a fixture read job.{name}, but fixtures run in pytest and `job` exists in the ranks: use a plain function"
        )


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)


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
