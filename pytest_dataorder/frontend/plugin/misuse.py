"""Tests that would pass without having checked, or check something other than they seem to."""

from __future__ import annotations

import inspect
from typing import NoReturn

import pytest

from .marking import CELLS, MARK, selection_of
from .pytest_internals import parameters_of

_OUTPUT = "what ranks print shows up as the test's captured output"
_STAYS_BEHIND = {
    "monkeypatch": "patch inside the body, with unittest.mock.patch or os.environ",
    "mocker": "patch inside the body, with unittest.mock.patch",
    **dict.fromkeys(("capsys", "capsysbinary", "capfd", "capfdbinary", "capteesys", "caplog", "recwarn"), _OUTPUT),
    **dict.fromkeys(
        ("request", "pytestconfig", "cache", "record_property", "subtests", "pytester", "tmp_path_factory"),
        "take what you need from it in a fixture of your own, and ask for that",
    ),
    "check_resume": "ask for only one of the two",
}


def before_call(item: pytest.Item) -> None:
    __tracebackhide__ = True
    function = getattr(item, "obj", None)
    if not isinstance(item, pytest.Function) or selection_of(item) is None:
        _fail(
            f"{MARK} goes on a plain test function, class or module, not in pytest.param; "
            "in a unittest.TestCase call dataorder.run(factory)"
        )
    asked = parameters_of(item)
    if "job" not in asked:
        if "check_resume" not in item.fixturenames:
            _fail(f"a test marked {MARK} has to ask for `job` or `check_resume`; as it is, nothing would be checked")
        return
    if hasattr(function, "is_hypothesis_test") or inspect.iscoroutinefunction(function):
        _fail("a body that asks for `job` is a plain function that runs in the ranks; use check_resume(factory) here")
    for name in asked:
        if name in _STAYS_BEHIND:
            _fail(
                f"`{name}` acts on the pytest process, and a body that asks for `job` runs in the ranks: "
                f"{_STAYS_BEHIND[name]}; or run the body in pytest and hand a factory to check_resume"
            )


def after_call(item: pytest.Item) -> None:
    __tracebackhide__ = True
    if CELLS not in item.stash:
        _fail("the test never called check_resume(factory), so nothing was checked")


def absent_job(item: pytest.Item) -> object:
    __tracebackhide__ = True
    if not item.get_closest_marker(MARK):
        _fail(f"`job` exists only in a test marked with @dataorder.{MARK}")
    return _AbsentJob()


class _AbsentJob:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _fail(
            f"a fixture read job.{name}, but fixtures run in pytest and `job` exists in the ranks: use a plain function"
        )


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
