"""Turns the keywords that a user wrote into `Options`, or says what is wrong with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from .errors import UsageError
from .history import Cut, plain_ids
from .options import CHECKS, DEFAULT_CHECKS, Allow, Options, Scenario
from .report import SYMPTOMS
from .words import unknown

MOST_CELLS = 256
MOST_RANKS = 256
MOST_LONE_RANKS = 16_384
MOST_WORKERS = 64
MOST_STEPS = 10_000_000

Parser = Callable[[str, Any], Any]


def parse_options(given: Mapping[str, Any]) -> Options:
    options = Options(**_parse_all("option", given, _PARSERS), given=dict(given))
    implied = {"chain": options.cuts or options.scenario, "elastic": options.resume_ranks or options.resume_workers}
    options = replace(options, checks=(*options.checks, *(name for name, asked in implied.items() if asked)))
    if options.scenario:
        options = options.under(options.scenario)
    _refuse_contradictions(options)
    _refuse_excess(options)
    return options


def parse_checks(name: str, value: Any) -> tuple[str, ...]:
    names: list[str] = []
    for check in _several(value):
        if check not in (*CHECKS, "default"):
            raise UsageError(f"{name}: {unknown('check', check, (*CHECKS, 'default'))}")
        names += DEFAULT_CHECKS if check == "default" else [check]
    return tuple(names)


def _refuse_contradictions(options: Options) -> None:
    elastic = "elastic" in options.wanted
    needs_ids = {"samples=": options.samples is not None, "allow=": options.allow != Allow(), "elastic": elastic}
    for name, used in needs_ids.items():
        if used and options.ids is None:
            raise UsageError(f"{name} has to know which samples a batch holds: add ids=lambda batch: ...")
    if elastic and not (options.resume_ranks or options.resume_workers):
        raise UsageError("elastic needs a layout to resume on: set resume_ranks= or resume_workers=")
    if options.resume_order and not (options.resume_ranks or options.resume_workers):
        raise UsageError("resume_order= needs resume_ranks= or resume_workers=")
    if "chain" in options.wanted and not (options.cuts or options.scenario):
        raise UsageError("chain needs cuts=[(epoch, step), ...]")
    if not options.wanted and not options.search:
        raise UsageError("checks= and skip= leave no check to run")
    for ranks in (*options.ranks, *options.resume_ranks):
        if isinstance(options.replicas, int) and ranks % options.replicas:
            raise UsageError(f"replicas={options.replicas} does not divide ranks={ranks}: set ranks= to its multiples")


def _refuse_excess(options: Options) -> None:
    if (cells := len(options.ranks) * len(options.workers)) > MOST_CELLS:
        raise UsageError(f"the matrix has {cells:,} cells, and the limit is {MOST_CELLS}")
    if options.collectives and (ranks := max((0, *options.ranks, *options.resume_ranks))) > MOST_RANKS:
        raise UsageError(
            f"ranks={ranks} is past the limit of {MOST_RANKS} ranks in a real group; "
            f"collectives=False runs up to {MOST_LONE_RANKS:,} ranks that do not communicate"
        )


def _parse_all(kind: str, given: Mapping[str, Any], parsers: Mapping[str, Parser]) -> dict[str, Any]:
    for name in given:
        if name not in parsers:
            raise UsageError(unknown(kind, name, parsers))
    return {name: parsers[name](name, value) for name, value in given.items()}


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _number(least: int, most: int) -> Parser:
    def parse(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise UsageError(f"{name} takes whole numbers from {least} up, not {value!r}")
        if int(value) > most:
            raise UsageError(f"{name}={value} is past the limit of {most:,}")
        return int(value)

    return parse


def _numbers(least: int, most: int) -> Parser:
    return lambda name, value: tuple(dict.fromkeys(_number(least, most)(name, item) for item in _several(value)))


def _instance(kind: Any, description: str) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise UsageError(f"{name} takes {description}, not {value!r}")
        return value

    return parse


def _optional(parse: Parser) -> Parser:
    return lambda name, value: None if value is None else parse(name, value)


def _function_or(parse: Parser) -> Parser:
    return lambda name, value: value if callable(value) else parse(name, value)


_flag = _instance(bool, "True or False")
_mapping = _instance(Mapping, "a dict")


def _noise(name: str, value: Any) -> Any:
    return int(value) if isinstance(value, bool) else _number(0, 1000)(name, value)


def _samples(name: str, value: Any) -> Any:
    return plain_ids(value) if isinstance(value, Iterable) else _number(1, 2**63)(name, value)


def _known(name: str, value: Any) -> dict[str, str]:
    for key, reason in _instance(Mapping, "a dict of {check: reason}")(name, value).items():
        check, pinned, symptom = str(key).partition(":")
        if check not in (*CHECKS, "search"):
            raise UsageError(f"known: {unknown('check', check, (*CHECKS, 'search'))}")
        if pinned and symptom not in SYMPTOMS:
            raise UsageError(f"known: {unknown('symptom', symptom, SYMPTOMS)}")
        _instance(str, "a reason")(f"known[{key!r}]", reason)
    return dict(value)


def _allow(name: str, value: Any) -> Allow:
    amount = _number(0, 2**63)
    parsers = {"lost": amount, "repeated": amount, "order": _flag, "values": _flag}
    return Allow(**_parse_all("allowance", _mapping(name, value), parsers))


def _cuts(name: str, value: Any) -> tuple[Cut, ...]:
    pairs = [_several(pair) for pair in _several(value)]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError(f"cuts takes a list of (epoch, step) pairs, not {value!r}")
    return tuple(sorted(Cut(*(_number(0, MOST_STEPS)(name, number) for number in pair)) for pair in pairs))


_PARSERS: dict[str, Parser] = {
    "ranks": _numbers(1, MOST_LONE_RANKS),
    "workers": _numbers(0, MOST_WORKERS),
    "epochs": _number(1, 10_000),
    "seed": _number(0, 2**63 - 1),
    "steps": _optional(_number(1, MOST_STEPS)),
    "ids": _optional(_instance(Callable, "a function from a batch to its sample ids")),
    "samples": _optional(_samples),
    "reseed": _flag,
    "set_epoch": _flag,
    "restore_rng": _flag,
    "noise": _function_or(_noise),
    "checks": parse_checks,
    "skip": parse_checks,
    "known": _known,
    "shuffled": _optional(_flag),
    "allow": _allow,
    "replicas": _function_or(_number(1, MOST_LONE_RANKS)),
    "collectives": _flag,
    "max_cuts": _number(1, 100_000),
    "cuts": _cuts,
    "arguments": _mapping,
    "search": _number(0, 1_000_000),
    "strategies": _mapping,
    "scenario": _optional(_instance(Scenario, "a value drawn from dataorder.scenarios()")),
    "resume_ranks": _numbers(1, MOST_LONE_RANKS),
    "resume_workers": _numbers(0, MOST_WORKERS),
    "resume_order": _flag,
}
