"""The summary table of a session, with a row for each cell and a column for each check.

The plugin and the command print it. The HTML and Markdown reports reuse its names and status words.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..checks import CHECKS
from ..engine.parsing import SEARCH
from ..records.words import listed

WORDS = {"passed": "ok", "failed": "FAIL", "known": "known", "skipped": "-", "inconclusive": "UNSURE"}
_LONGEST_NAME = 70
_KEPT_END = 24  # A name that is shortened keeps this many of its last characters.

# The output of `CellReport.to_dict`. Results take this form so that xdist can send them between processes.
CellDict = Mapping[str, Any]


def columns(cells: Sequence[CellDict]) -> list[str]:
    """Returns the checks that have a result in any cell, in their standard order."""
    present = {check for cell in cells for check in cell["results"]}
    return [check for check in (*CHECKS, SEARCH) if check in present]


def word(result: CellDict, cell: CellDict) -> str:
    """Returns the table's entry for one result, such as "ok" or "FAIL". A pass with a warning gets a star."""
    if cell.get("xfailed") and result["status"] in ("failed", "inconclusive"):
        return "xfail"
    if result["status"] == "passed" and result["notes"]:
        return WORDS["passed"] + "*"
    return WORDS[result["status"]]


def label(cell: CellDict) -> str:
    """Returns the test's id, plus the cell's layout if the id lacks it, as when one test checks several cells."""
    layout = f"ranks{cell['ranks']}-workers{cell['workers']}"
    if cell.get("plain", False):
        layout += "-plain"
    if layout in cell["nodeid"] or SEARCH in cell["results"]:
        return str(cell["nodeid"])
    return f"{cell['nodeid']} ({layout})"


def names(cells: Sequence[CellDict]) -> list[str]:
    """Returns a short name for each cell: its label without the file, unless two files have a test of that name."""
    parts = [label(cell).partition("::") for cell in cells]
    distinct_tests = {(file, name) for file, _, name in parts}
    files_per_name = Counter(name for _, name in distinct_tests)
    return [f"{file}::{name}" if files_per_name[name] > 1 else name for file, _, name in parts]


def grid(cells: Sequence[CellDict]) -> list[str]:
    """Returns the table as lines of aligned text."""
    checks = columns(cells)
    rows = [["", *checks]]
    for cell, name in zip(cells, names(cells), strict=True):
        if len(name) > _LONGEST_NAME:  # Drop the middle: the start names the test, and the end its layout.
            name = f"{name[: _LONGEST_NAME - _KEPT_END - 3]}...{name[-_KEPT_END:]}"
        results = cell["results"]
        words = [word(results[check], cell) if check in results else "" for check in checks]
        rows.append([name, *words])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [" ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def notes(cells: Sequence[CellDict]) -> dict[str, str]:
    """Maps the text of each distinct warning to a short listing of the cells that have it."""
    names_by_warning: dict[str, list[str]] = {}
    for cell, name in zip(cells, names(cells), strict=True):
        for note in cell["notes"]:
            names_by_warning.setdefault(note, []).append(name)
    return {note: listed(dict.fromkeys(cell_names), 2) for note, cell_names in names_by_warning.items()}


def footer(cells: Sequence[CellDict]) -> list[str]:
    """Returns the lines below the table: the warnings, what the passes covered, and where files were kept."""
    lines = [f"* {note}  ({cell_names})" for note, cell_names in notes(cells).items()]
    announcing = [name for name, check in CHECKS.items() if check.announces_pass]
    for cell, title in zip(cells, names(cells), strict=True):
        for name in (*announcing, SEARCH):
            result = cell["results"].get(name)
            if result and result["status"] == "passed" and result["message"]:
                lines.append(f"{title}: {name}: {result['message']}")
        if cell["kept"]:
            lines.append(f"{title}: kept in {cell['kept']}")
    return lines
