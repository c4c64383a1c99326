"""Fits a drawn scenario to the job at hand, and judges it."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...checks import configured
from ...checks.base import Check
from ...checks.runs import cuts
from ...checks.runs.trial import Trial
from ...records.options import Cell, Options
from ...records.parsers import pinned_in
from ...records.results import Result, skipped
from ..judge import explained, judge


def judge_scenario(checks: Sequence[Check], trial: Trial) -> tuple[Trial, dict[str, Result]]:
    """Stops at the first failure, which says how to pin it. A scenario that cannot be judged is skipped.

    The first result is that of the check which follows the scenario's cuts.
    """
    options = trial.options
    assert options.scenario is not None
    leader = next(check for check in configured(options) if check.in_search and check.is_implied(options))
    if trial.obstacle:
        return trial, {leader.name: _concluded(trial, leader, trial.obstacle)}
    stream = trial.discovery_run.streams[0]
    chain = cuts.fit_chain(stream, options.scenario.cuts)
    # What the user has excused would be found again at once, and hide everything else.
    for check in configured(options):
        if check.name in options.excused:
            chain = check.avoid(stream, chain)
    if not chain:
        return trial, {
            leader.name: skipped("the job cannot save at any of the scenario's steps with a batch still to come")
        }
    trial = replace(trial, cell=replace(trial.cell, options=replace(options, cuts=tuple(chain))))
    results = {}
    for check in (leader, *(check for check in checks if check.name not in (*options.excused, leader.name))):
        results[check.name] = _concluded(trial, check, explained(check, trial, judge(check, trial)))
        if results[check.name].status == "failed" or results[leader.name].status == "skipped":
            break
    return trial, results


def _concluded(trial: Trial, check: Check, result: Result) -> Result:
    # Only a scenario that is too small is discarded: a full disk or a misuse would come back in a real one too.
    if (
        result.status == "inconclusive"
        and (not result.fault or result.fault.kind in ("crash", "skip"))
        and not trial.discovery_run.fault
    ):
        return skipped(result.headline)
    if result.ok:
        return result
    return replace(
        result.with_details(
            "to run this scenario as an ordinary test, add this marker:", f"  {pin(trial.cell, check)}"
        ),
        chain=trial.options.cuts,
    )


def pin(cell: Cell, check: Check) -> str:
    """The marker that makes an ordinary cell of a scenario."""
    options = cell.options
    keywords: dict[str, object] = {**cell.layout, "seed": options.seed}
    if not callable(options.noise):
        keywords["noise"] = options.noise
    if options.cuts:
        keywords |= {"cuts": [tuple(cut) for cut in options.cuts], "checks": [check.name]}
    if options.arguments:
        keywords["arguments"] = dict(options.arguments)
    pinned = {*pinned_in(Options), *pinned_in(check)} - keywords.keys()
    keywords |= {name: value for name, value in options.given.items() if name in pinned}
    return f"@dataorder.resume_matrix({', '.join(f'{name}={source_of(value)}' for name, value in keywords.items())})"


def source_of(value: Any) -> str:
    """A function is given by its name. A lambda is given by its source, or as "..." if that cannot be found."""
    if not callable(value):
        return repr(value)
    code = getattr(value, "__code__", None)
    if code is None or code.co_name != "<lambda>":
        return str(getattr(value, "__name__", None) or value)
    with suppress(OSError, SyntaxError):
        lines, _ = inspect.findsource(value)
        lambdas = [node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.Lambda)]
        on_its_line = [node for node in lambdas if node.lineno == code.co_firstlineno]
        alike = [node for node in on_its_line if len(node.args.args) == code.co_argcount]
        if len(alike) == 1:
            return ast.unparse(alike[0])
    return "..."
