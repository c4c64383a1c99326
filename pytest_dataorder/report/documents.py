"""Writes the JSON, HTML and Markdown files that `--report` and `--dataorder-report` ask for."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from ..disk.files import write_atomically
from ..subject import libraries
from . import grid, plot
from .costs import costs
from .markdown import as_markdown
from .spelling import unchanged

FORMAT = 1  # The version of the JSON report's layout.


def write_report(path: Path, cells: Sequence[grid.CellDict], spelt: Callable[[str], str] = unchanged) -> None:
    """Writes a report in the format that the suffix of `path` names.

    `spelt` rewrites the option names in messages (see `spelling.py`). It applies to HTML and Markdown, which people
    read, and not to JSON.
    """
    suffix = path.suffix.lower()
    versions = libraries.versions()
    text = as_json(cells, versions) if suffix == ".json" else _PAGES[suffix](cells, versions, spelt)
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
        costs=costs,
        spelt=spelt,
    )


_PAGES = {".html": as_html, ".md": as_markdown}
