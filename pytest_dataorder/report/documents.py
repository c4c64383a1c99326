"""Writes the JSON, HTML and Markdown files that `--report` and `--dataorder-report` ask for.

The Markdown is meant for the summary page of a CI job.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from ..disk.files import write_atomically
from ..subject import libraries
from . import costs, grid, plot
from .spelling import unchanged
from .terminal import printable

FORMAT = 1  # The version of the JSON report's layout.

_MOST_CHARACTERS = 900_000  # GitHub shows no summary above 1 MiB


def write_report(path: Path, cells: Sequence[grid.CellDict], spelt: Callable[[str], str] = unchanged) -> None:
    """Writes a report in the format that the suffix of `path` names.

    `spelt` rewrites the option names in messages (see `spelling.py`). It applies to HTML and Markdown, which people
    read, and not to JSON.
    """
    suffix = path.suffix.lower()
    versions = libraries.versions()
    pages = {".html": as_html, ".md": as_markdown}
    text = as_json(cells, versions) if suffix == ".json" else pages[suffix](cells, versions, spelt)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)


def as_json(cells: Sequence[grid.CellDict], versions: Mapping[str, str]) -> str:
    return json.dumps({"format": FORMAT, "versions": versions, "cells": cells}, indent=1) + "\n"


def as_html(
    cells: Sequence[grid.CellDict], versions: Mapping[str, str], spelt: Callable[[str], str] = unchanged
) -> str:
    """Renders the template `report.html` into a self-contained page."""
    import jinja2

    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(source)
    return page.render(
        cells=cells,
        versions=versions,
        checks=grid.columns(cells),
        word=grid.word,
        notes=grid.notes(cells),
        label=grid.label,
        plot=plot,
        costs=costs.costs,
        spelt=spelt,
    )


def as_markdown(cells: Sequence[grid.CellDict], versions: Mapping[str, str], spelt: Callable[[str], str]) -> str:
    """Returns the summary table, followed by each cell's costs, failures and warnings."""
    checks = grid.columns(cells)
    names = grid.names(cells)
    blocks = ["## Data order after a restart"]
    if not cells:
        return f"{blocks[0]}\n\nNo test was checked.\n"
    rows = [["", *checks], ["---"] * (1 + len(checks))]
    for cell, name in zip(cells, names, strict=True):
        rows.append([_escaped(name), *(_word(cell, check) for check in checks)])
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    for cell, name in zip(cells, names, strict=True):
        blocks += [f"### {_escaped(name)}", _fenced(map(spelt, costs.lines(cell)))]
        blocks += [_fenced([spelt(text)]) for text in _failures(cell)]
        if cell["notes"]:
            blocks.append(_fenced(f"* {spelt(note)}" for note in cell["notes"]))
    blocks.append(_escaped(", ".join(f"{name} {version}" for name, version in versions.items())))
    # Drop blocks from the end until the report fits. The heading and the table always stay.
    while sum(len(block.encode(errors="replace")) for block in blocks) > _MOST_CHARACTERS and len(blocks) > 3:
        blocks[-2:] = ["The rest is left out; the HTML report has it all."]
    return "\n\n".join(blocks) + "\n"


def _word(cell: grid.CellDict, check: str) -> str:
    """Returns the table's entry for one check, in bold if it failed or was inconclusive."""
    result = cell["results"].get(check)
    if result is None:
        return ""
    word = grid.word(result, cell).replace("*", "\\*")
    return f"**{word}**" if result["status"] in ("failed", "inconclusive") else word


def _failures(cell: grid.CellDict) -> list[str]:
    """Returns the messages of the checks that neither passed nor were skipped. Checks with equal text share one."""
    checks_by_text: dict[str, list[str]] = {}
    for check, result in cell["results"].items():
        if result["status"] not in ("passed", "skipped"):
            headline, *details = result["message"].splitlines() or [""]
            lines = [f"{headline}  [{result['symptom'] or result['status']}]", *(f"  {line}" for line in details)]
            checks_by_text.setdefault("\n".join(lines), []).append(check)
    return [f"{', '.join(checks)}: {text}" for text, checks in checks_by_text.items()]


def _escaped(text: str) -> str:
    """Puts text on one line and escapes all ASCII punctuation, so that Markdown gives none of it a meaning."""
    one_line = " ".join(printable(text).split())
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", one_line)


def _fenced(lines: Iterable[str]) -> str:
    """Puts lines in a code block whose fence is longer than any run of backticks in them."""
    text = printable("\n".join(lines))
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{text}\n{fence}"
