"""Adds the warnings that no single check gives: slow or unused resume code, idle options and unrecorded data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..checks import CHECKS, configured
from ..checks.base import Check
from ..checks.runs import rereading
from ..checks.runs.trial import Trial
from ..records.history import OWN_LOOP, SCRIPT
from ..records.options import Options
from ..records.parsers import parsers_of
from ..records.results import Result, all_rereads
from ..records.warnings import (
    CheckWarning,
    IgnoredFieldAbsent,
    InputNestedTooDeep,
    LabelsLeftOut,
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
    """Warnings go on the checks that passed, since they say what a pass does not show."""
    if trial.obstacle or not any(result.status == "passed" for result in results.values()):
        return dict(results)
    general = [*_overruled(trial.options), *_idle_options(trial), *_unrecorded_data(trial), *of_runs]
    if trial.counting.warm_up:
        general.append(WarmUpLeftOut(trial.counting.warm_up))
    results = _with_slow_resumes(_with_remarks(trial, results))
    about_resumes = list(_unused_resume_code(trial))
    resuming_checks = {check.name for check in checks if check.needs.offers}
    for name, result in results.items():
        if result.status != "passed":
            continue
        if name in resuming_checks:
            result = result.with_warnings(*about_resumes)
        results[name] = result.with_warnings(*general)
    return results


def _with_remarks(trial: Trial, results: Mapping[str, Result]) -> dict[str, Result]:
    """A check that was neither asked for nor excused may see a problem in another check's runs, and warn of it once."""
    results = dict(results)
    for check in configured(trial.options):
        if check.name in trial.options.accounted_for:
            continue
        for name, result in results.items():
            if result.status == "passed" and (remark := check.warning_if_not_selected(trial, result)):
                results[name] = result.with_warnings(remark)
                break
    return results


def _with_slow_resumes(results: Mapping[str, Result]) -> dict[str, Result]:
    """Warns once if resumes get slower as training goes on. It may take the restarts of several checks to see that."""
    results = dict(results)
    resuming = {name: result for name, result in results.items() if result.status == "passed" and result.rereads}
    if warning := rereading.warning_for(all_rereads(resuming.values())):
        first = next(iter(resuming))
        results[first] = results[first].with_warnings(warning)
    return results


def _unused_resume_code(trial: Trial) -> Iterator[CheckWarning]:
    facts = trial.reference.history.streams[0].facts
    if facts.replays:
        yield ResumedByReplay()
    if len({tuple(stream.facts.unshared_states) for stream in trial.reference.history.streams}) > 1:
        yield RanksKeptOwnState()
    for methods in facts.unused_methods:
        yield ResumeMethodsUnused(methods)


def _unrecorded_data(trial: Trial) -> Iterator[CheckWarning]:
    """Data of a script that is past a limit of the recording, on any rank."""
    scripts = [stream.facts.script for stream in trial.discovery_run.streams]
    if any(script.lacks_operands for script in scripts):
        yield LabelsLeftOut()
    too_deep = {name for script in scripts for name in script.inputs_too_deep}
    if names := too_deep.difference(trial.options.ignore):
        yield InputNestedTooDeep(tuple(sorted(names)))


def _idle_options(trial: Trial) -> Iterator[CheckWarning]:
    """Options that do not reach this job."""
    options, history = trial.options, trial.discovery_run
    facts = history.streams[0].facts
    kind = {SCRIPT: "a script", OWN_LOOP: "your own loop"}.get(facts.driver, "a trainer")
    if not facts.in_standard_loop:
        for name in ("set_epoch", "restore_rng"):
            if name in options.given and getattr(options, name) != getattr(type(options), name):
                yield OptionHasNoEffect(name, f" on {kind}, which does that itself or not at all")
    if history.is_script:
        for name in ("seed", "epochs"):
            if options.given.get(name) and name not in history.read:
                yield OptionHasNoEffect(name, f", since the command has no {{{name}}}")
    else:
        yield from _unread_options(trial)
    reference = trial.reference.history
    absent = set(options.ignore)
    for stream in (*history.streams, *reference.streams):
        absent -= stream.facts.ignored | stream.facts.script.inputs_too_deep
        for file in stream.facts.state.saves:
            absent = {name for name in absent if not any(file.is_named(key, name) for key in file.tensors or [""])}
    if absent:
        yield IgnoredFieldAbsent(tuple(sorted(absent)), tuple(history.streams[0].batches[0].fields))
    if not trial.cell.workers and facts.workers:
        yield WorkersNotAskedFor(history.is_script)


def _unread_options(trial: Trial) -> Iterator[CheckWarning]:
    """Options that a factory never read from `job`, or that `steps` overrules."""
    options, history = trial.options, trial.discovery_run
    facts = history.streams[0].facts
    in_standard_loop, is_own_loop = facts.in_standard_loop, facts.driver == OWN_LOOP
    if options.steps and is_own_loop and "steps" not in history.read:
        yield OptionHasNoEffect("steps", ", since the loop never reads job.steps")
    if "epochs" in options.given and "epochs" not in history.read:
        if options.steps and in_standard_loop:
            yield OptionHasNoEffect("epochs", " together with steps=")
        elif not in_standard_loop and len(history.streams[0].epochs) != options.epochs:
            yield OptionHasNoEffect("epochs", ", since the job never reads job.epochs")
    if options.steps and in_standard_loop and not options.set_epoch:
        yield OptionHasNoEffect("set_epoch", " together with steps=")
    if options.given.get("seed") and "seed" not in history.read and not options.cuts:
        yield OptionHasNoEffect("seed", ", since the job never reads job.seed")


def _overruled(options: Options) -> Iterator[CheckWarning]:
    """Options that have no effect because of other options."""
    is_searching = options.scenario is not None and "scenario" not in options.given  # then the cuts are drawn ones
    if options.given.get("search") and (options.cuts or options.scenario) and not is_searching:
        other = "scenario" if options.scenario else "cuts"
        yield OptionHasNoEffect("search", f" together with {other}=, so give each a marker of its own")
    if options.scenario:
        return
    for kind in CHECKS.values():
        for name in parsers_of(kind):
            if name in options.given and kind.name not in options.wanted:
                yield OptionHasNoEffect(name, f", since the {kind.name} check is not selected")
