"""Declares and reads pytest's `--dataorder-*` flags, and the `dataorder_*` ini options that match them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ...disk.files import refuse_unwritable
from ...errors import UsageError
from ...records.parsers import Cli, flags_of
from ...records.settings import Settings
from .pytest_internals import ini_value


class Flags(NamedTuple):
    """What the flags and the ini file ask for. It is kept in `config.stash[FLAGS]` for the whole session."""

    settings: Settings
    reports: tuple[Path, ...]
    checks: tuple[str, ...] | None  # None leaves the choice to each test.
    search: int | None  # The number of scenarios to try. None leaves it to each test.


FLAGS = pytest.StashKey[Flags]()

# The two flags that override the options of every test, and then the settings.
_DECLARED = {
    "checks": Cli("NAME,...", "run these checks in place of each test's own"),
    "search": Cli("N", "try N random scenarios for each test; 0 turns every search off"),
    **flags_of(Settings),
}
_REPORT_HELP = "write a .json, .html or .md report; may be given several times"


def add(parser: pytest.Parser) -> None:
    """Registers every flag, and an ini option for each."""
    group = parser.getgroup("dataorder", "data order after a resume")
    for name, cli in _DECLARED.items():
        if cli.metavar is None:
            group.addoption(flag(name), action="store_true", help=cli.help)
            parser.addini(f"dataorder_{name}", cli.help, type="bool", default=False)
        else:
            group.addoption(flag(name), metavar=cli.metavar, help=cli.help)
            kind: Any = "args" if name == "checks" else "string"
            parser.addini(f"dataorder_{name}", cli.help, type=kind, default="")
    group.addoption(flag("report"), action="append", metavar="PATH", help=_REPORT_HELP)
    parser.addini("dataorder_report", _REPORT_HELP, type="linelist")


def flag(name: str) -> str:
    """Returns the flag for a setting: "noise_seed" gives "--dataorder-noise-seed"."""
    return "--dataorder-" + name.replace("_", "-")


def read(config: pytest.Config) -> Flags:
    """Reads and validates the flags and ini options. A bad value raises `pytest.UsageError`."""
    try:
        return _read(config)
    except (ValueError, TypeError) as error:
        raise pytest.UsageError(f"pytest-dataorder: {error}") from None


def _read(config: pytest.Config) -> Flags:
    values = {}
    for name in _DECLARED:
        value = _value(config, name)
        if value is not None:
            values[name] = value
    checks = values.pop("checks", None)
    search = values.pop("search", None)
    if checks is not None:
        from ...engine.parsing import parse_checks

        checks = parse_checks(flag("checks"), checks.replace(",", " ").split() or [""])
    settings = Settings(**values).validated()
    if settings.debug is not None and (config.getoption("capture") != "no" or config.getoption("numprocesses", None)):
        raise UsageError(f"{flag('debug')} needs the terminal: add -s, and do without xdist")
    reports = _report_paths(config)
    for path in reports:
        refuse_unwritable(path)
    return Flags(settings, reports, checks, search)


def _report_paths(config: pytest.Config) -> tuple[Path, ...]:
    """Returns the report paths from the flags, relative to where pytest was started, or else from the ini file.

    Paths in the ini file are relative to pytest's rootdir.
    """
    from_ini = ini_value(config, "dataorder_report")
    from_flags = config.getoption(flag("report"))
    if from_flags:
        return tuple(config.invocation_params.dir / path for path in from_flags)
    if isinstance(from_ini, str):
        from_ini = [from_ini]
    return tuple(config.rootpath / path for path in from_ini)


def _value(config: pytest.Config, name: str) -> Any:
    """Returns the converted value of a flag, or else of its ini option. It is None if it has no value."""
    cli = _DECLARED[name]
    if cli.metavar is None:
        return config.getoption(flag(name)) or config.getini(f"dataorder_{name}")
    text = config.getoption(flag(name))
    if text is None:
        from_ini = ini_value(config, f"dataorder_{name}")
        text = ",".join(map(str, from_ini)) if isinstance(from_ini, list) else str(from_ini)
        if not text:
            return None
    try:
        value = cli.value_type(text)
    except ValueError:
        value = -1  # Text that is no number gets the same message as a negative number.
    if cli.value_type is not str and value < 0:
        raise UsageError(f"{flag(name)}={cli.metavar} takes a number from 0 up, not {text!r}")
    return value
