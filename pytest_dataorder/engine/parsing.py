"""Turns the keywords that a user wrote into `Options`, or says what is wrong with them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..checks import CHECKS, configured, selected
from ..errors import UsageError
from ..records.options import GROUPS, MOST_CELLS, Options, Scenario
from ..records.parsers import instance, parse_all, parsers_of
from ..records.symptoms import SYMPTOMS
from ..records.words import unknown

SEARCH = "search"  # stands among the checks in `known=` and in reports
_OF_CHECKS = {name: parser for kind in CHECKS.values() for name, parser in parsers_of(kind).items()}


def parse_options(given: Mapping[str, Any]) -> Options:
    values = parse_all("option", given, parsers_of(Options) | _OF_CHECKS)
    of_checks = {name: values.pop(name) for name in _OF_CHECKS if name in values}
    options = Options(**values, of_checks=of_checks, given=dict(given))
    implied = [check.name for check in configured(options) if check.is_implied(options)]
    options = replace(
        options, checks=(*parse_checks("checks", options.checks), *implied), skip=parse_checks("skip", options.skip)
    )
    if options.scenario:
        options = under(options, options.scenario)
    _validate_known(options.known)
    _validate(options)
    return options


def parse_checks(option: str, names: Iterable[str]) -> tuple[str, ...]:
    checks: list[str] = []
    for name in names:
        if name not in (*CHECKS, *GROUPS):
            raise UsageError(f"{option}: {unknown('check', name, (*CHECKS, *GROUPS))}")
        checks += [name, *(kind.name for kind in CHECKS.values() if kind.is_in(name))]
    return tuple(checks)


def under(options: Options, drawn: Scenario) -> Options:
    """The options of one scenario of a search."""
    noise = options.noise if callable(options.noise) or not options.noise else drawn.noise
    options = replace(
        options, scenario=drawn, ranks=(drawn.ranks,), workers=(drawn.workers,), seed=drawn.seed, noise=noise
    )
    searched = [check for check in configured(options) if check.in_search]
    checks = tuple(check.name for check in searched if check.name in options.checks or check.is_implied(options))
    return replace(options, checks=checks)


def narrowed(options: Options, checks: tuple[str, ...] | None) -> Options:
    """With the checks of the command line in place of the test's own, as far as its options let them run."""
    if checks is None or options.scenario:
        return options
    able = [check.name for check in configured(options) if not check.lacks(options)]
    return replace(options, checks=tuple(name for name in checks if name in (*able, *GROUPS)))


def _validate_known(known: Mapping[str, str]) -> None:
    for key, reason in known.items():
        check, pinned, symptom = str(key).partition(":")
        if check not in (*CHECKS, SEARCH):
            raise UsageError(f"known: {unknown('check', check, (*CHECKS, SEARCH))}")
        if pinned and symptom not in SYMPTOMS:
            raise UsageError(f"known: {unknown('symptom', symptom, SYMPTOMS)}")
        instance(str, "a reason")(f"known[{key!r}]", reason)


def _validate(options: Options) -> None:
    for check in configured(options):
        check.validate(options)
    for check in selected(options):
        if lack := check.lacks(options):
            raise UsageError(lack)
    if not options.wanted and not options.search:
        raise UsageError("checks= and skip= leave no check to run")
    if (cells := len(options.ranks) * len(options.workers)) > MOST_CELLS:
        raise UsageError(f"the matrix has {cells:,} combinations of ranks and workers, and the limit is {MOST_CELLS}")
    for ranks in options.ranks:
        options.validate_ranks(ranks or 1)
