"""Declares the options that users can set, and validates their values.

An option is a dataclass field made with `option(default, parser)`, in options.py, in settings.py or in a check. A
parser returns the value in its normal form, or raises `UsageError`. With `cli=`, the option also gets a flag.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from ..errors import UsageError
from .words import unknown

T = TypeVar("T")
Parser = Callable[[str, Any], Any]  # gets an option's name, and the value that the user wrote
_NUMBER_TYPES = {"N": int, "RANK": int, "RUNS": int, "SECONDS": float}  # by metavar


class Cli(NamedTuple):
    """How an option appears on a command line. The front ends build their flags from this."""

    metavar: str | None  # shows the form of the value, and so decides how its text is read. None makes a switch
    help: str

    @property
    def value_type(self) -> Callable[[str], Any]:
        """The type of a plain value. The `dataorder` command also reads lists, in frontend/cli/arguments.py."""
        return _NUMBER_TYPES.get(self.metavar or "", str)


def option(default: T, parse: Parser, *, pinned: bool = True, cli: Cli | None = None) -> T:
    """Declares a dataclass field that users can set.

    When a search finds a failure, it prints a *pin*: the options that reproduce it. An option that only says what to
    check has `pinned=False`, and is left out of that.
    """
    metadata = {"parse": parse, "pinned": pinned, "cli": cli}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)


def parsers_of(holder: Any) -> dict[str, Parser]:
    """The parser of each option that a dataclass declares, by the option's name."""
    return {declared.name: declared.metadata["parse"] for declared in fields(holder) if declared.metadata}


def flags_of(holder: Any) -> dict[str, Cli]:
    """The `Cli` of each option of a dataclass that has a flag, by the option's name."""
    return {declared.name: declared.metadata["cli"] for declared in fields(holder) if declared.metadata.get("cli")}


def pinned_in(holder: Any) -> list[str]:
    """The names of a dataclass's options that a search's pin repeats."""
    return [declared.name for declared in fields(holder) if declared.metadata.get("pinned")]


def parse_all(kind: str, given: Mapping[str, Any], parsers: Mapping[str, Parser]) -> dict[str, Any]:
    """Parses every given value. `kind` is what the error for an unknown name calls it, such as "allowance"."""
    for name in given:
        if name not in parsers:
            raise UsageError(unknown(kind, name, parsers))
    return {name: parsers[name](name, value) for name, value in given.items()}


def several(value: Any) -> list[Any]:
    """Turns one value, or an iterable of values, into a list. A string counts as one value."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def names(name: str, value: Any) -> tuple[str, ...]:
    """Parses one name, or several, into a tuple."""
    return tuple(several(value))


def number(least: int, most: int) -> Parser:
    """Makes a parser for a whole number from `least` to `most`, inclusive."""

    def parse(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise UsageError(f"{name} takes whole numbers from {least} up, not {value!r}")
        if int(value) > most:
            raise UsageError(f"{name}={value} is past the limit of {most:,}")
        return int(value)

    return parse


def numbers(least: int, most: int) -> Parser:
    """Makes a parser for one whole number or several. It drops duplicates, and keeps the order."""
    parse_number = number(least, most)

    def parse(name: str, value: Any) -> tuple[int, ...]:
        return tuple(dict.fromkeys(parse_number(name, item) for item in several(value)))

    return parse


def instance(kind: Any, description: str) -> Parser:
    """Makes a parser that accepts any instance of `kind`. Its error message says that `description` is expected."""

    def parse(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise UsageError(f"{name} takes {description}, not {value!r}")
        return value

    return parse


def optional(parse: Parser) -> Parser:
    """Makes a parser that also accepts None."""
    return lambda name, value: None if value is None else parse(name, value)


def function_or(parse: Parser) -> Parser:
    """Makes a parser that also accepts any callable."""
    return lambda name, value: value if callable(value) else parse(name, value)


flag = instance(bool, "True or False")
mapping = instance(Mapping, "a dict")
