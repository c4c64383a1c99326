"""Small pieces of English that messages share."""

import difflib
from collections.abc import Iterable, Sequence


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def listed(items: Iterable[object], most: int = 6) -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def spans(numbers: Iterable[int]) -> str:
    """'1 to 3 and 7' for 1, 2, 3, 7."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return listed(first if first == last else f"{first} to {last}" for first, last in runs)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'' if len(numbers) == 1 else 's'} {spans(numbers)}"


def ranks_among(ranks: Sequence[int], world_size: int) -> str:
    return "all ranks" if len(ranks) == world_size > 1 else numbered("rank", ranks)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def some(values: Sequence[object], most: int = 8) -> str:
    """The first few of a user's values, on one line and with control characters escaped."""
    shown = [f"{value:.6g}" if isinstance(value, float) else clipped(repr(value), 40) for value in values[:most]]
    return clipped("[" + ", ".join(shown + ["..."] * (len(values) > most)) + "]", 100)


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {name!r}; {advice}"
