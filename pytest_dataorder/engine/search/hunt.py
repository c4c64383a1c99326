"""The search: many scenarios, and the smallest one that fails."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import hypothesis
from hypothesis import strategies as st

from ...errors import UsageError
from ...records.options import Cell, Options, Scenario
from ...records.report import CellReport
from ...records.results import Result, inconclusive, passed, total_evidence
from ...records.words import count
from ..judge import against_known
from ..parsing import SEARCH, under
from .hypothesis_internals import give_own_database_entry
from .strategy import scenarios

_JUDGED = 1 / 3  # of the scenarios, for a search to count

Verify = Callable[[Cell], CellReport]


class _Found(Exception):
    pass


def hunt(options: Options, nodeid: str, screen: Verify, verify: Verify) -> CellReport:
    """Each scenario goes through `screen`, and the smallest that fails through `verify`."""
    started = time.monotonic()
    for name, strategy in options.strategies.items():
        if not isinstance(strategy, st.SearchStrategy):
            raise UsageError(f"strategies[{name!r}] is not a Hypothesis strategy")
    search = _Search(options, screen)
    search.run(nodeid)
    if search.smallest:
        cell, found = search.smallest
        explained = verify(cell)
        report = found if explained.ok else explained  # a fault that comes and goes is still a fault
        first = 1 + [each.ok for each in search.tried.values()].index(False)
        result = _failure(report).with_details(
            f"the search found this in scenario {first}, and then made the scenario smaller"
        )
    else:
        report = CellReport(nodeid, max(1, *options.ranks), max(options.workers), 0, {})
        result = _nothing_found(list(search.tried.values()))
        # Warnings with numbers differ from scenario to scenario; those that most share are about the job.
        given = Counter(warning for tried in search.tried.values() for warning in tried.warnings)
        common = [warning for warning, times in given.items() if times > _JUDGED * len(search.tried)]
        result = result.with_warnings(*common)
        report = replace(report, warnings=common)
    results = {SEARCH: against_known(SEARCH, result, options.known)}
    return replace(report, seconds=round(time.monotonic() - started, 3), results=results)


class _Search:
    def __init__(self, options: Options, screen: Verify) -> None:
        self._options, self._screen = options, screen
        self.tried: dict[str, CellReport] = {}  # the shrinker comes back to a scenario many times
        self.smallest: tuple[Cell, CellReport] | None = None

    def run(self, nodeid: str) -> None:
        drawn = scenarios([ranks or "plain" for ranks in self._options.ranks], self._options.workers)
        self._explore(drawn, nodeid)
        if not self.smallest:
            return
        # A drawn cut moves when the cuts before it or the size of an epoch change, which stalls the
        # shrinker. So the real cuts are thinned out, and then held while all else shrinks once more.
        cell, report = self.smallest
        scenario, cuts = cell.options.scenario, _failure(report).chain
        assert scenario is not None
        for cut in cuts:
            fewer = tuple(other for other in cuts if other != cut)
            if fewer and self._fails(replace(scenario, cuts=fewer), dict(cell.options.arguments)):
                cuts = fewer
        if cuts and cuts != scenario.cuts:
            self._explore(drawn.map(lambda other: replace(other, cuts=cuts)), f"{nodeid} {cuts}")

    def _explore(self, drawn: st.SearchStrategy[Scenario], key: str) -> None:
        def attempt(scenario: Scenario, arguments: dict[str, Any]) -> None:
            if self._fails(scenario, arguments):
                raise _Found

        give_own_database_entry(attempt, key)
        configured = hypothesis.settings(
            max_examples=self._options.search,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
            phases=[phase for phase in hypothesis.settings().phases if phase != hypothesis.Phase.explain],
            verbosity=hypothesis.Verbosity.quiet,
        )
        with suppress(_Found, hypothesis.errors.Unsatisfiable):
            configured(hypothesis.given(drawn, st.fixed_dictionaries(dict(self._options.strategies)))(attempt))()

    def _fails(self, scenario: Scenario, arguments: dict[str, Any]) -> bool:
        options = replace(self._options, arguments={**self._options.arguments, **arguments})
        (cell,), key = under(options, scenario).cells(), repr((scenario, options.arguments))
        if key not in self.tried:
            self.tried[key] = self._screen(cell)
        if not self.tried[key].ok:
            self.smallest = cell, self.tried[key]
        return not self.tried[key].ok


def _failure(report: CellReport) -> Result:
    return next(result for result in report.results.values() if not result.ok)


def _nothing_found(reports: list[CellReport]) -> Result:
    leading = [next(iter(report.results.values())) for report in reports]
    reasons = [result.headline for result in leading if result.status == "skipped"]
    if len(reasons) == len(reports):
        return inconclusive(
            f"all {count(len(reports), 'scenario')} were discarded, so nothing was checked", *reasons[-1:]
        )
    scope = f"{count(len(reports), 'scenario')}, of which {len(reasons)} were discarded"
    if len(reports) - len(reasons) < _JUDGED * len(reports):
        return inconclusive(f"{scope}, so little was checked", *reasons[-1:], fix="use more data")
    return passed(scope, evidence=total_evidence(leading))
