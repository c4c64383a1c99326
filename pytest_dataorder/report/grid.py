"""The table of a session, with a row for each cell and a column for each check, and the names of those cells."""

from collections.abc import Mapping, Sequence
from os.path import basename
from typing import Any

from ..checks import CHECKS
from ..engine.parsing import SEARCH

WORDS = {
    "passed": "ok",
    "failed": "FAIL",
    "known": "known",
    "xfailed": "xfail",
    "skipped": "-",
    "inconclusive": "UNSURE",
}
FAILING = ("failed", "inconclusive")  # the statuses that fail a test
_MEANINGS = {"ok*": "has a warning", "-": "does not apply, or needs a check that failed"}
_LONGEST_NAME = 70
_KEPT_END = 24  # A name that is shortened keeps this many of its last characters.

# The output of `CellReport.to_dict`, or one of its results.
CellDict = Mapping[str, Any]


def columns(cells: Sequence[CellDict]) -> list[str]:
    """Returns the checks that have a result in any cell, in their standard order."""
    present = {check for cell in cells for check in cell["results"]}
    return [check for check in (*CHECKS, SEARCH) if check in present]


def status(result: CellDict, cell: CellDict) -> str:
    """Returns the result's status, or "xfailed" for a failure that pytest's mark expects."""
    if cell.get("xfailed") and result["status"] in FAILING:
        return "xfailed"
    return str(result["status"])


def word(result: CellDict, cell: CellDict) -> str:
    """Returns the table's entry for one result, such as "ok" or "FAIL". A pass with a warning gets a star."""
    has_a_warning = result["status"] == "passed" and result["notes"]
    return WORDS[status(result, cell)] + ("*" if has_a_warning else "")


def label(cell: CellDict) -> str:
    """Returns the test's id, plus the cell's layout if the id lacks it, as when one test checks several cells."""
    if _layout(cell) in cell["nodeid"] or SEARCH in cell["results"]:
        return str(cell["nodeid"])
    return f"{cell['nodeid']} ({_layout(cell)})"


def names(cells: Sequence[CellDict]) -> list[str]:
    """Returns a short name for each cell: its label without the file, unless two files have a test of that name."""
    parts = [_file_and_name(cell) for cell in cells]
    files_by_test: dict[str, set[str]] = {}
    for file, name in parts:
        files_by_test.setdefault(name.partition("[")[0], set()).add(file)
    short_names = []
    for file, name in parts:
        files = files_by_test[name.partition("[")[0]]
        if len(files) == 1:
            short_names.append(name)
        elif len(set(map(basename, files))) == len(files):
            short_names.append(f"{basename(file)}::{name}")
        else:
            short_names.append(f"{file}::{name}")
    return short_names


def _file_and_name(cell: CellDict) -> tuple[str, str]:
    """A cell of `dataorder.run` has no file."""
    file, separator, name = label(cell).partition("::")
    return (file, name) if separator else ("", file)


def without_layout(name: str, cell: CellDict) -> str:
    """Takes the numbers of ranks and workers out of a cell's name, which leaves the name of its test."""
    layout = _layout(cell)
    for part in (f" ({layout})", f"[{layout}]", f"{layout}-", f"-{layout}"):
        if part in name:
            return name.replace(part, "", 1)
    return name


def _layout(cell: CellDict) -> str:
    layout = f"ranks{cell['ranks']}-workers{cell['workers']}"
    return f"{layout}-plain" if cell["plain"] else layout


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


def legend(cells: Sequence[CellDict]) -> list[str]:
    """Returns a line that explains the table's less obvious entries, if it has any."""
    used = {word(result, cell) for cell in cells for result in cell["results"].values()}
    meanings = [f"{entry} {meaning}" for entry, meaning in _MEANINGS.items() if entry in used]
    return [f"({'; '.join(meanings)})"] if meanings else []
