"""The search: many scenarios, and the smallest one that fails."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import hypothesis
from hypothesis import strategies as st

from ..engine.judge import against_known
from ..errors import UsageError
from ..options import Cell, Options, Scenario
from ..report import CellReport, Result, inconclusive, passed
from ..words import count
from .strategy import scenarios


class _Found(Exception):
    pass


def hunt(options: Options, nodeid: str, verify: Callable[[Cell, bool], CellReport]) -> CellReport:
    """`verify(cell, quiet)` judges one scenario."""
    started = time.monotonic()
    for name, strategy in options.strategies.items():
        if not isinstance(strategy, st.SearchStrategy):
            raise UsageError(f"strategies[{name!r}] is not a Hypothesis strategy")
    tried: dict[str, CellReport] = {}  # the shrinker comes back to a scenario many times
    smallest: list[tuple[Cell, CellReport]] = []

    def attempt(scenario: Scenario, arguments: dict[str, Any]) -> None:
        (cell,) = replace(options, arguments={**options.arguments, **arguments}).under(scenario).cells()
        key = repr((scenario, arguments))
        if key not in tried:
            tried[key] = verify(cell, True)
        if not tried[key].ok:
            smallest[:] = [(cell, tried[key])]
            raise _Found

    test = hypothesis.given(scenarios(options.ranks, options.workers), st.fixed_dictionaries(dict(options.strategies)))(
        attempt
    )
    hypothesis.settings(
        max_examples=options.search,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        phases=[phase for phase in hypothesis.settings().phases if phase != hypothesis.Phase.explain],
        verbosity=hypothesis.Verbosity.quiet,
    )(test)
    # As Hypothesis's own plugin does for parametrized tests: each gets its own entry in the database.
    attempt._hypothesis_internal_add_digest = nodeid.encode()  # type: ignore[attr-defined]
    with suppress(_Found, hypothesis.errors.Unsatisfiable):
        test()

    if smallest:
        cell, found = smallest[0]
        explained = verify(cell, False)
        report = found if explained.ok else explained  # a fault that comes and goes is still a fault
        result = next(result for result in report.results.values() if not result.ok)
        first = 1 + [each.ok for each in tried.values()].index(False)
        note = (
            f"found in scenario {first}, and shrunk to {count(cell.ranks, 'rank')} and {count(cell.workers, 'worker')}"
        )
        result = replace(result, details=(*result.details, note))
    else:
        report = CellReport(nodeid, max(options.ranks), max(options.workers), 0, {})
        result = _nothing_found(list(tried.values()))
    results = {"search": against_known("search", result, options.known)}
    return replace(report, seconds=round(time.monotonic() - started, 3), results=results)


def _nothing_found(reports: list[CellReport]) -> Result:
    reasons = [chain.headline for report in reports if (chain := report.results["chain"]).status == "skipped"]
    if len(reasons) == len(reports):
        return inconclusive(
            f"all {count(len(reports), 'scenario')} were discarded, so nothing was checked", *reasons[-1:]
        )
    return passed(f"{count(len(reports), 'scenario')}, of which {len(reasons)} were discarded")
