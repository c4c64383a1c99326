"""Writes the JSON, HTML and Markdown files that `--report` and `--dataorder-report` ask for.

The two pages lay out the parts of `story.py`. The Markdown is meant for the summary page of a CI job.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from ..disk.files import write_atomically
from ..subject import libraries
from . import grid, plot, story
from .spelling import unchanged
from .story import Spelling
from .terminal import Layout, joined, printable

FORMAT = 1  # The version of the JSON report's layout.

_MARKDOWN_WIDTH = 110
_MOST_BYTES = 900_000  # GitHub shows no summary above 1 MiB


def write_report(path: Path, cells: Sequence[grid.CellDict], spelt: Spelling = unchanged) -> None:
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


def as_html(cells: Sequence[grid.CellDict], versions: Mapping[str, str], spelt: Spelling = unchanged) -> str:
    """Renders the template `report.html` into a self-contained page."""
    import jinja2

    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(source)
    failures = story.failures(cells)
    return page.render(
        cells=cells,
        versions=versions,
        failing_rows=[row for row, cell in enumerate(cells) if story.has_failed(cell)],
        other_rows=[row for row, cell in enumerate(cells) if not story.has_failed(cell)],
        failures=failures,
        # By a cell's index and a check: the number of the failure to link to.
        failure_numbers={place: number for number, failure in enumerate(failures, 1) for place in failure.places},
        topics=joined(Layout(spelt).topics(cells)),
        story=story,
        grid=grid,
        plot=plot,
        spelt=spelt,
    )


def as_markdown(cells: Sequence[grid.CellDict], versions: Mapping[str, str], spelt: Spelling) -> str:
    blocks = ["## Data order after a resume", f"**{story.outcome(cells)}**"]
    if not cells:
        return "\n\n".join(blocks) + "\n"
    checks = grid.columns(cells)
    rows = [["", *checks, "what was run"], ["---"] * (2 + len(checks))]
    for cell, name in zip(cells, grid.names(cells), strict=True):
        words = [_word(cell, check) for check in checks]
        rows.append([_escaped(name), *words, _escaped(story.what_was_run([cell]))])
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    always_kept = len(blocks)

    layout = Layout(spelt, _MARKDOWN_WIDTH)
    for failure in story.failures(cells):
        heading = f"### {failure.mark}: {_escaped(spelt(failure.title))}"
        where = _escaped(f"{failure.tag}, in {failure.cell_names[0]}")
        blocks.append("\n\n".join([heading, where, _fenced(layout.explanation(failure))]))
    if warnings := layout.warnings(cells):
        blocks.append(f"### Warnings\n\n{_fenced(warnings)}")
    if topics := layout.topics(cells):
        blocks.append(f"### Summary\n\n{_fenced([joined(topics)])}")
    blocks.append(_escaped(", ".join(f"{name} {version}" for name, version in versions.items())))

    return "\n\n".join(_within_size(blocks, always_kept)) + "\n"


def _within_size(blocks: list[str], always_kept: int) -> list[str]:
    """Leaves out the last blocks if the page would be too large. The first `always_kept` stay in any case."""
    size = 0
    for index, block in enumerate(blocks):
        size += len(block.encode(errors="replace"))
        if size > _MOST_BYTES and index >= always_kept:
            return [*blocks[:index], "The rest is left out. The HTML report has it all."]
    return blocks


def _word(cell: grid.CellDict, check: str) -> str:
    """Returns the table's entry for one check, in bold if it failed or was inconclusive."""
    result = cell["results"].get(check)
    if result is None:
        return ""
    word = grid.word(result, cell).replace("*", "\\*")
    return f"**{word}**" if grid.status(result, cell) in grid.FAILING else word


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
