"""pytest's hooks and fixtures. Every pytest run loads this, so the rest is imported only for a test that needs it."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from . import flags
from .marking import CELLS, FOREIGN_PATCHES, MARK, MARK_HELP, checks_a_job, selection_of
from .pytest_internals import parameters_of

if TYPE_CHECKING:
    from .handover import CheckResume

_IN_BODY = pytest.StashKey[bool]()  # a report that is made meanwhile is a subtest's


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    from .summary import Summary

    config.addinivalue_line("markers", MARK_HELP)
    chosen = config.stash[flags.FLAGS] = flags.read(config)
    if not hasattr(config, "workerinput"):  # under xdist, the controller merges what the workers send
        config.pluginmanager.register(Summary(chosen), "dataorder-summary")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker(MARK):
        from .collection import add_cells

        add_cells(metafunc)


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    if any(map(checks_a_job, session.items)):
        from . import patches

        patches.note_those_so_far(session.config)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    __tracebackhide__ = True
    if FOREIGN_PATCHES not in request.config.stash:
        return (yield)
    from . import patches

    with patches.noting_those_of_a_plugin(fixturedef, request):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    item.stash[_IN_BODY] = True
    try:
        if not item.get_closest_marker(MARK):
            return (yield)
        from . import misuse

        misuse.before_call(item)
        yield
        misuse.after_call(item)
        return None
    finally:
        del item.stash[_IN_BODY]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    if selection_of(pyfuncitem) is None or "job" not in parameters_of(pyfuncitem):
        return None
    from .handover import check_body

    check_body(pyfuncitem)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and CELLS in item.stash and _IN_BODY not in item.stash:
        report.dataorder_cells = item.stash[CELLS]  # type: ignore[attr-defined]
        del item.stash[CELLS]
    return report


@pytest.fixture
def job(request: pytest.FixtureRequest) -> object:
    """In a test marked with resume_matrix: the run that the test's body is a part of."""
    from .misuse import absent_job

    return absent_job(request.node)


@pytest.fixture
def check_resume(request: pytest.FixtureRequest) -> CheckResume:
    """check_resume(factory, **options) checks a loader factory, raises if it fails, and returns the Report."""
    from .handover import CheckResume

    return CheckResume(request.node)
