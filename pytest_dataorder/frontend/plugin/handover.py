"""Hands a test's factory to the engine, and turns the verdict into a pytest pass, failure or skip.

A test that asks for `job` comes in through `check_body`, and one that calls `check_resume` through `CheckResume`. All
tests share one engine `Session`, which is created for the first cell and closed with pytest.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from ...engine.parsing import SEARCH, narrowed, parse_options
from ...engine.session import Session
from ...engine.verify import verify_cell
from ...errors import LaunchError, Skip, UsageError
from ...rank.job import Job
from ...rank.script import Script
from ...records.report import CellReport, Report, ResumeFailure
from ...records.settings import Settings
from ...report.progress_bar import ProgressBar
from ...report.terminal import Layout, after_an_interrupt, explain, printable
from ...subject.packed import Subject
from .. import api
from . import misuse
from .flags import FLAGS, flag
from .marking import CELLS, selection_of
from .pytest_internals import parameters_of

_SESSION = pytest.StashKey[Session]()
# Ranks import the test module, which imports these, so the fork servers preload them.
_IN_EVERY_TEST_MODULE = ("pytest", f"{__package__}.mark")


def check_body(item: pytest.Function) -> None:
    """Checks a test that asks for `job`. Its body is the factory, and its other fixtures are sent to the ranks."""
    arguments = {name: item.funcargs[name] for name in parameters_of(item) if name != "job"}
    subject = _with_test_location(api.subject_of(item.obj), item)
    subject = replace(subject, module=item.module.__name__, arguments=arguments, job_by_name=True)
    try:
        _check(item, subject, {}, {})
        return
    except (ResumeFailure, UsageError, LaunchError) as error:
        message = str(error)
    # This is outside the `except` block, so that pytest does not show a chained exception.
    pytest.fail(message, pytrace=False)


class CheckResume:
    """The value of the `check_resume` fixture. Calling it checks a factory or a script, and returns the `Report`."""

    def __init__(self, item: pytest.Function) -> None:
        self._item = item
        self._calls = 0
        if hasattr(item.obj, "is_hypothesis_test"):
            from ...engine.search.hypothesis_internals import relax

            relax(item.obj)

    def __call__(self, factory: Callable[[Job], Any] | Script, **options: Any) -> Report:
        __tracebackhide__ = True
        self._calls += 1
        try:
            subject = _with_test_location(api.subject_of(factory), self._item)
            if self._calls > 1:
                subject = replace(subject, name=f"{subject.name} #{self._calls}")
            return _check(self._item, subject, options, api.with_own_ranks(factory, {}))
        except (ResumeFailure, UsageError, LaunchError) as error:
            raise error.with_traceback(None) from None

    def __repr__(self) -> str:
        return "check_resume"


def _with_test_location(subject: Subject, item: pytest.Function) -> Subject:
    """Gives the subject the test's file and name, and the nearest conftest.py if `import conftest` can mean that."""
    candidates = (folder / "conftest.py" for folder in item.path.parents)
    conftest = next((path for path in candidates if path.is_file()), None)
    is_top_level = conftest and "conftest" in sys.modules and not (conftest.parent / "__init__.py").exists()
    return replace(subject, path=item.path, name=item.getmodpath(), conftest=conftest if is_top_level else None)


def _check(item: pytest.Function, subject: Subject, keywords: dict[str, Any], defaults: dict[str, Any]) -> Report:
    """Verifies the cells and the search of one test item. It returns the report, or else raises or skips the test.

    The `keywords` of the call override those of the mark, which override `defaults`.
    """
    __tracebackhide__ = True
    flags = item.config.stash[FLAGS]
    selection = selection_of(item)
    searching = selection.search if selection else 0
    mark_keywords = selection.keywords if selection else {}
    options = parse_options({**defaults, **mark_keywords, **keywords})
    in_example = _in_hypothesis_example()
    if searching or in_example or options.cuts or options.scenario or (selection and "search" not in keywords):
        # A mark's search is an item of its own. A Hypothesis example or a pinned scenario starts no search.
        options = replace(options, search=searching)
    elif flags.search is not None and (selection is None or options.search):
        options = replace(options, search=flags.search)
    misuse.warn_about_user_patches(item)

    matrix = [] if searching else narrowed(options, flags.checks).cells()
    cells: list[CellReport] = []
    skips: list[str] = []
    recorded = item.stash.setdefault(CELLS, [])
    if in_example:  # A @given test runs many examples, and the report holds only the latest.
        recorded.clear()
    with session_for(item) as session:
        steps = [partial(verify_cell, subject, cell) for cell in matrix if cell.options.wanted]
        if options.search:
            steps.append(partial(api.search, subject, options))
        for step in steps:
            try:
                cells.append(step(session, item.nodeid))
            except Skip as skip:
                skips.append(str(skip))
            else:
                recorded.append(cells[-1].to_dict())

    report = Report(tuple(cells))
    if not report.ok:
        raise ResumeFailure(explain(cells, partial(_rerun_command, item), _terminal_width(item.config)), report)
    if skips:
        pytest.skip(skips[0])
    if not any(cell.checked for cell in cells):
        if in_example:
            sys.modules["hypothesis"].reject()
        reason = api.why_skipped(cells[0]) if cells else "no selected check applies"
        pytest.skip(f"nothing was checked: {reason}")
    return report


def _in_hypothesis_example() -> bool:
    return "hypothesis" in sys.modules and bool(sys.modules["hypothesis"].currently_in_test_context())


def _rerun_command(item: pytest.Function, check: str) -> str:
    """Returns the pytest command that runs just this check again, with the settings that are needed to replay it."""
    flags = item.config.stash[FLAGS]
    default_settings = Settings()
    file = os.path.relpath(item.path, item.config.invocation_params.dir)
    words = ["pytest", f"{file}::{item.nodeid.partition('::')[2]}"]
    if check != SEARCH:
        words.append(f"{flag('checks')}={check}")
    elif flags.search:
        words.append(f"{flag('search')}={flags.search}")
    for name in ("launch", "noise_seed", "torchrun_command", "shared_dir"):
        value = getattr(flags.settings, name)
        if value != getattr(default_settings, name):
            words.append(f"{flag(name)}={value}")
    return shlex.join(words)


@contextmanager
def session_for(item: pytest.Item) -> Iterator[Session]:
    """Yields the shared session, set up to show this item's progress and warnings on pytest's terminal."""
    config = item.config
    if _SESSION not in config.stash:
        config.stash[_SESSION] = Session(config.stash[FLAGS].settings, preload=_IN_EVERY_TEST_MODULE)
        config.add_cleanup(config.stash[_SESSION].close)
    session = config.stash[_SESSION]
    progress = ProgressBar(item.name, partial(_write, config), partial(_terminal_width, config), line_is_taken=True)
    has_terminal = config.pluginmanager.has_plugin("terminalreporter") and not hasattr(config, "workerinput")
    if has_terminal and session.settings.debug is None:
        session.show_progress = progress.show
    if has_terminal:
        session.warn_at_once = lambda text: _write(config, f"\ndataorder: {printable(text)}\n")
    session.coverage = _coverage_options(config)
    try:
        yield session
    except KeyboardInterrupt:
        if has_terminal:
            _write(config, f"\n{after_an_interrupt(session.status, Layout())}\n")
        raise
    finally:
        progress.clear()


def _write(config: pytest.Config, text: str) -> None:
    with _uncaptured(config):
        config.get_terminal_writer().write(text, flush=True)


def _terminal_width(config: pytest.Config) -> int | None:
    if not config.pluginmanager.has_plugin("terminalreporter"):
        return None
    with _uncaptured(config):
        return config.get_terminal_writer().fullwidth if sys.stdout.isatty() else None


def _uncaptured(config: pytest.Config) -> Any:
    """Returns a context manager that suspends pytest's output capture."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else nullcontext()


def _coverage_options(config: pytest.Config) -> dict[str, Any] | None:
    """Returns the coverage.py options for the ranks, so that pytest-cov finds their data when it combines.

    It returns None unless pytest-cov is measuring.
    """
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    if not getattr(controller, "started", False):
        return None
    coverage = controller.cov  # type: ignore[union-attr]
    options = {name: coverage.get_option(f"run:{name}") for name in ("data_file", "source", "branch")}
    return {**options, "config_file": coverage.config.config_file or False}
