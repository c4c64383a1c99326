"""The pytest plugin's hooks and fixtures.

`collection.py` expands a marked test into one item per cell. `handover.py` has the engine verify an item, and
`summary.py` reports on all items at the end.

Every pytest run loads this module, so it stays light: the heavy modules are imported only for a test that needs them.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from . import flags
from .marking import CELLS, FOREIGN_PATCHES, MARK, MARK_HELP, checks_a_job, selection_of
from .pytest_internals import parameters_of

if TYPE_CHECKING:
    from .handover import CheckResume

# This is set on an item while its body runs. A report that is made during that time belongs to a subtest.
_IN_BODY = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    from .summary import Summary

    config.addinivalue_line("markers", MARK_HELP)
    parsed_flags = flags.read(config)
    config.stash[flags.FLAGS] = parsed_flags
    if not hasattr(config, "workerinput"):  # Under xdist, the controller merges what the workers send.
        config.pluginmanager.register(Summary(parsed_flags), "dataorder-summary")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker(MARK):
        from .collection import add_cells

        add_cells(metafunc)


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Records the patches that exist before the first test, so that no test is warned about them."""
    if any(map(checks_a_job, session.items)):
        from . import misuse

        misuse.ignore_existing_patches(session.config)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    """Records the patches that other plugins' fixtures make, so that no test is warned about them."""
    __tracebackhide__ = True
    if FOREIGN_PATCHES not in request.config.stash:
        return (yield)
    from . import misuse

    with misuse.ignoring_plugin_patches(fixturedef, request):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fails a marked test that is written so that it checks nothing, or not what it seems to."""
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
    """If a marked test asks for `job`, runs its body in the ranks. Returning True stops pytest from calling it."""
    __tracebackhide__ = True
    if selection_of(pyfuncitem) is None or "job" not in parameters_of(pyfuncitem):
        return None
    from .handover import check_body

    check_body(pyfuncitem)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Attaches the item's cell results to its report, which carries them to `Summary`, also from an xdist worker."""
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
