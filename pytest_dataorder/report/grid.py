"""The summary of a session: cells by checks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..checks import CHECKS
from ..engine.parsing import SEARCH
from ..records.words import listed

WORDS = {"passed": "ok", "failed": "FAIL", "known": "known", "skipped": "-", "inconclusive": "UNSURE"}
_LONGEST_NAME, _KEPT_END = 70, 24

CellDict = Mapping[str, Any]


def columns(cells: Sequence[CellDict]) -> list[str]:
    return [name for name in (*CHECKS, SEARCH) if any(name in cell["results"] for cell in cells)]


def word(result: CellDict, cell: CellDict) -> str:
    if cell.get("xfailed") and result["status"] in ("failed", "inconclusive"):
        return "xfail"
    return WORDS[result["status"]] + "*" * (result["status"] == "passed" and bool(result["notes"]))


def label(cell: CellDict) -> str:
    """One test can check several cells, and then its id names none of them."""
    layout = f"ranks{cell['ranks']}-workers{cell['workers']}" + "-plain" * cell.get("plain", False)
    return str(cell["nodeid"]) + ("" if layout in cell["nodeid"] or SEARCH in cell["results"] else f" ({layout})")


def names(cells: Sequence[CellDict]) -> list[str]:
    """Without the file, unless two files have tests of one name."""
    parts = [label(cell).partition("::") for cell in cells]
    files = Counter(name for _, name in {(file, name) for file, _, name in parts})
    return [f"{file}::{name}" if files[name] > 1 else name for file, _, name in parts]


def grid(cells: Sequence[CellDict]) -> list[str]:
    checks = columns(cells)
    rows = [["", *checks]]
    for cell, name in zip(cells, names(cells), strict=True):
        if len(name) > _LONGEST_NAME:  # it begins with the test, and ends with the layout
            name = f"{name[: _LONGEST_NAME - _KEPT_END - 3]}...{name[-_KEPT_END:]}"
        rows.append(
            [name, *(word(cell["results"][check], cell) if check in cell["results"] else "" for check in checks)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [" ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def notes(cells: Sequence[CellDict]) -> dict[str, str]:
    """Each distinct note, and the cells that have it."""
    holders: dict[str, list[str]] = {}
    for cell, name in zip(cells, names(cells), strict=True):
        for note in cell["notes"]:
            holders.setdefault(note, []).append(name)
    return {note: listed(dict.fromkeys(those), 2) for note, those in holders.items()}


def footer(cells: Sequence[CellDict]) -> list[str]:
    """What the passes covered and did not, and where files were kept."""
    lines = [f"* {note}  ({holders})" for note, holders in notes(cells).items()]
    for cell, title in zip(cells, names(cells), strict=True):
        for name in (*(name for name, kind in CHECKS.items() if kind.announces_pass), SEARCH):
            if (result := cell["results"].get(name)) and result["status"] == "passed" and result["message"]:
                lines.append(f"{title}: {name}: {result['message']}")
        if cell["kept"]:
            lines.append(f"{title}: kept in {cell['kept']}")
    return lines
