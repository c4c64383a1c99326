"""Fits a drawn scenario to the job at hand, and judges it."""

from __future__ import annotations

from dataclasses import replace

from ..checks import cuts
from ..engine.judge import judge
from ..engine.trial import Trial
from ..options import Cell
from ..report import Result, skipped
from .source import source_of

_ABOUT_THE_JOB = (
    *("epochs", "steps", "ids", "samples", "reseed", "set_epoch", "restore_rng", "noise"),
    *("allow", "replicas", "collectives"),
)


def judge_scenario(trial: Trial) -> tuple[Trial, dict[str, Result]]:
    """Stops at the first failure, which says how to pin it. A scenario that cannot be judged is skipped."""
    if trial.obstacle:
        return trial, {"chain": _concluded(trial, "chain", trial.obstacle)}
    options, stream = trial.options, trial.scout.streams[0]
    assert options.scenario is not None
    # What the user has excused would be found again at once, and hide everything else.
    fitted = [
        cut
        for cut in cuts.fit_chain(stream, options.scenario.cuts)
        if cuts.point_of(stream, cut) not in options.excused
    ]
    if not fitted:
        return trial, {"chain": skipped("no drawn cut has an offer with a batch after it")}
    fitted = fitted[: 1 if "twice" in options.excused else None]
    trial = Trial(replace(trial.cell, options=replace(options, cuts=tuple(fitted))), trial.runner)
    results = {}
    for name in ("chain", *(name for name in options.wanted if name not in (*options.excused, "chain"))):
        results[name] = _concluded(trial, name, judge(trial, name))
        if results[name].status == "failed" or results["chain"].status == "skipped":
            break
    return trial, results


def _concluded(trial: Trial, name: str, result: Result) -> Result:
    if result.status == "inconclusive" and not trial.scout.fault:
        return skipped(result.headline)
    if result.ok:
        return result
    details = (*result.details, "pin it by adding:", f"  {_marker(trial.cell, name)}")
    return replace(result, details=details, chain=trial.options.cuts)


def _marker(cell: Cell, check: str) -> str:
    options = cell.options
    keywords: dict[str, object] = {"ranks": cell.ranks, "workers": cell.workers, "seed": options.seed}
    if not callable(options.noise):
        keywords["noise"] = options.noise
    if options.cuts:
        keywords |= {"cuts": [tuple(cut) for cut in options.cuts], "checks": [check]}
    if options.arguments:
        keywords["arguments"] = dict(options.arguments)
    keywords |= {
        name: value for name, value in options.given.items() if name in _ABOUT_THE_JOB and name not in keywords
    }
    return f"@dataorder.resume_matrix({', '.join(f'{name}={source_of(value)}' for name, value in keywords.items())})"
