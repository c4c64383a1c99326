"""Fails tests that would pass without checking anything, or would check something other than they seem to.

The hooks and the `job` fixture in `__init__.py` call these guards.
"""

from __future__ import annotations

import inspect
from typing import NoReturn

import pytest

from .marking import CELLS, MARK, selection_of
from .pytest_internals import parameters_of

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
