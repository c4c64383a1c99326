"""The summary of a session: cells by checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..checks import CHECKS
from ..engine.parsing import SEARCH
from ..words import listed

WORDS = {"passed": "ok", "failed": "FAIL", "known": "known", "skipped": "-", "inconclusive": "UNSURE"}
_LONGEST_NAME = 70

CellDict = Mapping[str, Any]


def columns(cells: Sequence[CellDict]) -> list[str]:
    return [name for name in (*CHECKS, SEARCH) if any(name in cell["results"] for cell in cells)]


def word(result: CellDict) -> str:
    return WORDS[result["status"]] + "*" * (result["status"] == "passed" and bool(result["notes"]))


def label(cell: CellDict) -> str:
    """One test can check several cells, and then its id names none of them."""
    layout = f"ranks{cell['ranks']}-workers{cell['workers']}" + "-plain" * cell["plain"]
    return str(cell["nodeid"]) + ("" if layout in cell["nodeid"] or SEARCH in cell["results"] else f" ({layout})")


def grid(cells: Sequence[CellDict]) -> list[str]:
    checks = columns(cells)
    rows = [["", *checks]]
    for cell in cells:
        name = label(cell).partition("::")[2]
        name = name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]
        rows.append([name, *(word(cell["results"][check]) if check in cell["results"] else "" for check in checks)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [" ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def notes(cells: Sequence[CellDict]) -> dict[str, str]:
    """Each distinct note, and the cells that have it."""
    holders: dict[str, list[str]] = {}
    for cell in cells:
        for note in cell["notes"]:
            holders.setdefault(note, []).append(label(cell).partition("::")[2])
    return {note: listed(dict.fromkeys(names), 2) for note, names in holders.items()}


def footer(cells: Sequence[CellDict]) -> list[str]:
    """What the passes covered and did not, and where files were kept."""
    lines = [f"* {note}  ({names})" for note, names in notes(cells).items()]
    for cell in cells:
        for name in (*(name for name, kind in CHECKS.items() if kind.announces_pass), SEARCH):
            if (result := cell["results"].get(name)) and result["status"] == "passed" and result["message"]:
                lines.append(f"{label(cell)}: {name}: {result['message']}")
        if cell["kept"]:
            lines.append(f"{label(cell)}: kept in {cell['kept']}")
    return lines
