"""The `--dataorder-*` flags and their ini twins."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ...disk.files import refuse_unwritable
from ...errors import UsageError
from ...records.settings import SWITCHES, VALUES, Settings
from .pytest_internals import ini_value


class Flags(NamedTuple):
    settings: Settings
    reports: tuple[Path, ...]
    checks: tuple[str, ...] | None
    search: int | None


FLAGS = pytest.StashKey[Flags]()

_VALUES: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "checks": ("NAME,...", str, "run these checks in place of each test's own"),
    "search": ("N", int, "draw N scenarios for each test; 0 turns every search off"),
    **VALUES,
}
_REPORT_HELP = "write a .json or .html report; may be given twice"


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("dataorder", "data order after a resume")
    for name, (metavar, _, text) in _VALUES.items():
        group.addoption(flag(name), metavar=metavar, help=text)
        kind: Any = "args" if name == "checks" else "string"
        parser.addini(f"dataorder_{name}", text, type=kind, default="")
    for name, text in SWITCHES.items():
        group.addoption(flag(name), action="store_true", help=text)
        parser.addini(f"dataorder_{name}", text, type="bool", default=False)
    group.addoption(flag("report"), action="append", metavar="PATH", help=_REPORT_HELP)
    parser.addini("dataorder_report", _REPORT_HELP, type="linelist")


def flag(name: str) -> str:
    return "--dataorder-" + name.replace("_", "-")


def read(config: pytest.Config) -> Flags:
    try:
        return _read(config)
    except (ValueError, TypeError) as error:
        raise pytest.UsageError(f"pytest-dataorder: {error}") from None


def _read(config: pytest.Config) -> Flags:
    values = {name: value for name in _VALUES if (value := _value(config, name)) is not None}
    switches = {name: config.getoption(flag(name)) or config.getini(f"dataorder_{name}") for name in SWITCHES}
    checks, search = values.pop("checks", None), values.pop("search", None)
    if checks is not None:
        from ...engine.parsing import parse_checks

        checks = parse_checks(flag("checks"), checks.replace(",", " ").split() or [""])
    settings = Settings(**values, **switches).validated()
    if settings.debug is not None and (config.getoption("capture") != "no" or config.getoption("numprocesses", None)):
        raise UsageError(f"{flag('debug')} needs the terminal: add -s, and do without xdist")
    named = ini_value(config, "dataorder_report")
    given = [config.invocation_params.dir / path for path in config.getoption(flag("report")) or ()]
    reports = tuple(given or (config.rootpath / path for path in ([named] if isinstance(named, str) else named)))
    for path in reports:
        refuse_unwritable(path)
    return Flags(settings, reports, checks, search)


def _value(config: pytest.Config, name: str) -> Any:
    text = config.getoption(flag(name))
    if text is None:
        written = ini_value(config, f"dataorder_{name}")
        if not (text := ",".join(map(str, written)) if isinstance(written, list) else str(written)):
            return None
    metavar, convert, _ = _VALUES[name]
    try:
        value = convert(text)
    except ValueError:
        value = -1
    if convert is not str and value < 0:
        raise UsageError(f"{flag(name)}={metavar} takes a number from 0 up, not {text!r}")
    return value
