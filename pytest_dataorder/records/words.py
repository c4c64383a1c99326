"""Formats numbers and lists as English, for the messages of all other folders."""

import difflib
import re
from collections.abc import Iterable, Sequence

_LOWER_CASE_NAMES = ("accelerate", "numpy", "numpy's", "torch", "torch's", "torchrun")


def sentence(text: str) -> str:
    """Makes a sentence of a clause. Code keeps its case, and a flag or a value at the end gets no full stop."""
    words = text.split()
    if not words:
        return text
    if re.fullmatch("[a-z']+[,:]?", words[0]) and words[0] not in _LOWER_CASE_NAMES:
        text = text[0].upper() + text[1:]
    ends_in_code = words[-1].startswith("--") or "=" in words[-1] or words[-1][-1] in ".:?!'\"]}"
    return text if ends_in_code else f"{text}."


def count(number: int, noun: str) -> str:
    """Gives '1 batch' or '1,200 batches'."""
    plural = "es" if noun.endswith("batch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def listed(items: Iterable[object], most: int = 6) -> str:
    """Gives 'a, b and c'. Items past the first `most` are summed up, as in 'a, b and 3 more'."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def spans(numbers: Iterable[int]) -> str:
    """Gives '1 to 3 and 7' for 1, 2, 3, 7."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return listed(first if first == last else f"{first} to {last}" for first, last in runs)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Gives 'rank 0' or 'ranks 0 to 3'."""
    return f"{noun}{'' if len(numbers) == 1 else 's'} {spans(numbers)}"


def ranks_among(ranks: Sequence[int], world_size: int) -> str:
    """Names the ranks, or gives 'all ranks' if there are several and none is left out."""
    return "all ranks" if len(ranks) == world_size > 1 else numbered("rank", ranks)


def clipped(text: str, width: int) -> str:
    """Shortens the text to `width` characters, of which the last three are then dots."""
    return text if len(text) <= width else text[: width - 3] + "..."


def some(values: Sequence[object], most: int = 8) -> str:
    """The first few of a user's values, on one line and with control characters escaped."""
    shown = [f"{value:.6g}" if isinstance(value, float) else clipped(repr(value), 40) for value in values[:most]]
    if len(values) > most:
        shown.append("...")
    return clipped("[" + ", ".join(shown) + "]", 100)


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """The error message for an unknown name. It suggests the nearest choice, or else lists them all."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return f"unknown {kind} {name!r}; {advice}"


def summary_of(error: BaseException) -> str:
    """Returns an error's class and the first line of its message, with dots if a sentence goes on in the next line."""
    first_line, _, rest = str(error).strip().partition("\n")
    first_line = first_line.rstrip()
    summary = type(error).__name__
    if first_line:
        summary += f": {first_line}"
    if rest and not first_line.endswith((".", "!", "?")):
        summary += " ..."
    return clipped(summary, 200)
