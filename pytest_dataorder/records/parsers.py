"""Declaring an option, and the pieces from which its parser is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from numbers import Integral
from typing import Any, TypeVar

from ..errors import UsageError
from .words import unknown

T = TypeVar("T")
Parser = Callable[[str, Any], Any]  # gets an option's name, and the value that the user wrote


def option(default: T, parse: Parser, *, pinned: bool = True) -> T:
    """A dataclass field that users can set. A search's pin repeats it, unless it only says what to check."""
    metadata = {"parse": parse, "pinned": pinned}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)  # type: ignore[return-value]
    return field(default=default, metadata=metadata)


def parsers_of(holder: Any) -> dict[str, Parser]:
    return {each.name: each.metadata["parse"] for each in fields(holder) if each.metadata}


def pinned_in(holder: Any) -> list[str]:
    return [each.name for each in fields(holder) if each.metadata.get("pinned")]


def parse_all(kind: str, given: Mapping[str, Any], parsers: Mapping[str, Parser]) -> dict[str, Any]:
    for name in given:
        if name not in parsers:
            raise UsageError(unknown(kind, name, parsers))
    return {name: parsers[name](name, value) for name, value in given.items()}


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(several(value))


def number(least: int, most: int) -> Parser:
    def parse(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise UsageError(f"{name} takes whole numbers from {least} up, not {value!r}")
        if int(value) > most:
            raise UsageError(f"{name}={value} is past the limit of {most:,}")
        return int(value)

    return parse


def numbers(least: int, most: int) -> Parser:
    return lambda name, value: tuple(dict.fromkeys(number(least, most)(name, item) for item in several(value)))


def instance(kind: Any, description: str) -> Parser:
    def parse(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise UsageError(f"{name} takes {description}, not {value!r}")
        return value

    return parse


def optional(parse: Parser) -> Parser:
    return lambda name, value: None if value is None else parse(name, value)


def function_or(parse: Parser) -> Parser:
    return lambda name, value: value if callable(value) else parse(name, value)


flag = instance(bool, "True or False")
mapping = instance(Mapping, "a dict")
