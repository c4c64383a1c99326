"""What a cell's passes do not show, and options that did nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..checks import CHECKS, configured
from ..checks.base import Check
from ..compare import saves
from ..planning.trial import Trial
from ..records.history import OWN_LOOP
from ..records.options import Options
from ..records.parsers import parsers_of
from ..records.results import Result
from ..records.warnings import (
    CheckWarning,
    IgnoredFieldAbsent,
    OptionHasNoEffect,
    RanksKeptOwnState,
    ResumedByReplay,
    ResumeMethodsUnused,
    WarmUpLeftOut,
    WorkersNotAskedFor,
)


def with_warnings(
    checks: Sequence[Check], trial: Trial, results: Mapping[str, Result], of_runs: Sequence[CheckWarning]
) -> dict[str, Result]:
    if trial.obstacle or not any(result.status == "passed" for result in results.values()):
        return dict(results)
    general = [*_overruled(trial.options), *_idle_options(trial), *of_runs]
    if warm_up := trial.counting.warm_up:
        general.append(WarmUpLeftOut(warm_up))
    results = _with_remarks(trial, results)
    of_resumes = [*_unused_resume_code(trial), *general]
    resumes = {check.name for check in checks if check.needs.offers}
    for name, result in results.items():
        if result.status == "passed":
            results[name] = result.with_warnings(*(of_resumes if name in resumes else general))
    return results


def _with_remarks(trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    """One from each check that was neither asked for nor excused."""
    results = dict(results)
    for check in configured(trial.options):
        if check.name not in trial.options.accounted_for:
            remarks = ((name, check.remark(trial, each)) for name, each in results.items() if each.status == "passed")
            if found := next(((name, remark) for name, remark in remarks if remark), None):
                results[found[0]] = results[found[0]].with_warnings(found[1])
    return results


def _unused_resume_code(trial: Trial) -> Iterator[CheckWarning]:
    facts = trial.reference.history.streams[0].facts
    if facts.replays:
        yield ResumedByReplay()
    if len({tuple(stream.facts.unshared_states) for stream in trial.reference.history.streams}) > 1:
        yield RanksKeptOwnState()
    for methods in facts.unused_methods:
        yield ResumeMethodsUnused(methods)


def _idle_options(trial: Trial) -> Iterator[CheckWarning]:
    options, scout = trial.options, trial.discovery_run
    facts = scout.streams[0].facts
    kind = "a script" if scout.is_script else "an own loop" if facts.driver == OWN_LOOP else "a trainer"
    if not facts.in_standard_loop:
        for name in ("set_epoch", "restore_rng"):
            if name in options.given and getattr(options, name) != getattr(type(options), name):
                yield OptionHasNoEffect(name, f" on {kind}, which does that itself or not at all")
    if scout.is_script:
        for name in ("seed", "epochs"):
            if options.given.get(name) and name not in scout.read:
                yield OptionHasNoEffect(name, f", since the command has no {{{name}}}")
    else:
        yield from _unread_options(trial)
    reference = trial.reference.history
    absent = set(options.ignore).difference(*(each.facts.ignored for each in (*scout.streams, *reference.streams)))
    if absent := {name for name in absent if not saves.has_the_name(reference, name)}:
        yield IgnoredFieldAbsent(tuple(sorted(absent)), tuple(scout.streams[0].batches[0].fields))
    if not trial.cell.workers and facts.workers:
        yield WorkersNotAskedFor()


def _unread_options(trial: Trial) -> Iterator[CheckWarning]:
    options, scout = trial.options, trial.discovery_run
    facts = scout.streams[0].facts
    in_standard_loop, is_own_loop = facts.in_standard_loop, facts.driver == OWN_LOOP
    if options.steps and is_own_loop and "steps" not in scout.read:
        yield OptionHasNoEffect("steps", ", since the loop never reads job.steps")
    if "epochs" in options.given and "epochs" not in scout.read:
        if options.steps and in_standard_loop:
            yield OptionHasNoEffect("epochs", " beside steps=")
        elif not in_standard_loop and len(scout.streams[0].epochs) != options.epochs:
            yield OptionHasNoEffect("epochs", ", since the job never reads job.epochs")
    if options.steps and in_standard_loop and not options.set_epoch:
        yield OptionHasNoEffect("set_epoch", " beside steps=")
    if options.given.get("seed") and "seed" not in scout.read and not options.cuts:
        yield OptionHasNoEffect("seed", ", since the job never reads job.seed")


def _overruled(options: Options) -> Iterator[CheckWarning]:
    is_searching = options.scenario is not None and "scenario" not in options.given  # then the cuts are drawn ones
    if options.given.get("search") and (options.cuts or options.scenario) and not is_searching:
        other = "scenario" if options.scenario else "cuts"
        yield OptionHasNoEffect("search", f" beside {other}=: give each a marker of its own")
    if options.scenario:
        return
    for kind in CHECKS.values():
        for name in parsers_of(kind):
            if name in options.given and kind.name not in options.wanted:
                yield OptionHasNoEffect(name, f", since the {kind.name} check is not selected")
