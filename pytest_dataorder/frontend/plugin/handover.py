"""Hands a test's factory to the engine, and the verdict back to pytest."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from ...engine.parsing import SEARCH, narrowed, parse_options
from ...engine.verify import verify_cell
from ...errors import LaunchError, Skip, UsageError
from ...rank.job import Job
from ...rank.script import Script
from ...records.report import CellReport, Report, ResumeFailure
from ...records.settings import Settings
from ...report.grid import label
from ...report.terminal import explain
from ...subject.packed import Subject
from .. import api
from . import patches
from .flags import FLAGS, flag
from .marking import CELLS, selection_of
from .pytest_internals import parameters_of
from .session import session_for


def check_body(item: pytest.Function) -> None:
    """The test's own body is the factory."""
    arguments = {name: item.funcargs[name] for name in parameters_of(item) if name != "job"}
    subject = replace(
        _located(api.subject_of(item.obj), item), module=item.module.__name__, arguments=arguments, job_by_name=True
    )
    try:
        _check(item, subject, {}, {})
        return
    except (ResumeFailure, UsageError, LaunchError) as error:
        message = str(error)
    pytest.fail(message, pytrace=False)


class CheckResume:
    def __init__(self, item: pytest.Function) -> None:
        self._item, self._calls = item, 0
        if hasattr(item.obj, "is_hypothesis_test"):
            from ...engine.search.hypothesis_internals import relax

            relax(item.obj)

    def __call__(self, factory: Callable[[Job], Any] | Script, **options: Any) -> Report:
        __tracebackhide__ = True
        self._calls += 1
        try:
            subject = _located(api.subject_of(factory), self._item)
            subject = replace(subject, name=subject.name + f" #{self._calls}" * (self._calls > 1))
            return _check(self._item, subject, options, api.with_own_ranks(factory, {}))
        except (ResumeFailure, UsageError, LaunchError) as error:
            raise error.with_traceback(None) from None

    def __repr__(self) -> str:
        return "check_resume"


def _located(subject: Subject, item: pytest.Function) -> Subject:
    conftest = next((path for folder in item.path.parents if (path := folder / "conftest.py").is_file()), None)
    is_top_level = conftest and "conftest" in sys.modules and not (conftest.parent / "__init__.py").exists()
    return replace(subject, path=item.path, name=item.getmodpath(), conftest=conftest if is_top_level else None)


def _check(item: pytest.Function, subject: Subject, keywords: dict[str, Any], defaults: dict[str, Any]) -> Report:
    __tracebackhide__ = True
    flags, selection = item.config.stash[FLAGS], selection_of(item)
    searching = selection.search if selection else 0
    options = parse_options({**defaults, **(selection.keywords if selection else {}), **keywords})
    in_example = _in_hypothesis_example()
    if searching or in_example or options.cuts or options.scenario or (selection and "search" not in keywords):
        options = replace(options, search=searching)
    elif flags.search is not None and (selection is None or options.search):
        options = replace(options, search=flags.search)
    patches.warn_of_the_users(item)

    matrix = [] if searching else narrowed(options, flags.checks).cells()
    cells: list[CellReport] = []
    skips: list[str] = []
    recorded = item.stash.setdefault(CELLS, [])
    if in_example:  # of the many examples of a @given test, the report holds the latest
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
        texts = {label(cell.to_dict()): explain(cell, partial(_rerun, item)) for cell in cells if not cell.ok}
        raise ResumeFailure(
            "\n\n".join(f"{name}\n{text}" if len(cells) > 1 else text for name, text in texts.items()), report
        )
    if skips:
        pytest.skip(skips[0])
    if not any(cell.checked for cell in cells):
        if in_example:
            sys.modules["hypothesis"].reject()
        pytest.skip(f"nothing was checked: {api.why_skipped(cells[0]) if cells else 'no selected check applies'}")
    return report


def _in_hypothesis_example() -> bool:
    return "hypothesis" in sys.modules and bool(sys.modules["hypothesis"].currently_in_test_context())


def _rerun(item: pytest.Function, check: str) -> str:
    flags, usual = item.config.stash[FLAGS], Settings()
    file = os.path.relpath(item.path, item.config.invocation_params.dir)
    words = ["pytest", f"{file}::{item.nodeid.partition('::')[2]}"]
    if check != SEARCH:
        words.append(f"{flag('checks')}={check}")
    elif flags.search:
        words.append(f"{flag('search')}={flags.search}")
    for name in ("launch", "noise_seed", "torchrun_command", "shared_dir"):
        if (value := getattr(flags.settings, name)) != getattr(usual, name):
            words.append(f"{flag(name)}={value}")
    return shlex.join(words)
