"""The report files."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from ..disk.files import write_atomically
from ..subject import libraries
from . import grid, plot
from .costs import costs

FORMAT = 1


def write_report(path: Path, cells: Sequence[grid.CellDict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (as_json if path.suffix.lower() == ".json" else as_html)(cells, libraries.versions()))


def as_json(cells: Sequence[grid.CellDict], versions: Mapping[str, str]) -> str:
    return json.dumps({"format": FORMAT, "versions": versions, "cells": cells}, indent=1) + "\n"


def as_html(cells: Sequence[grid.CellDict], versions: Mapping[str, str]) -> str:
    import jinja2

    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    return page.render(
        cells=cells,
        versions=versions,
        checks=grid.columns(cells),
        word=grid.word,
        notes=grid.notes(cells),
        label=grid.label,
        plot=plot,
        costs=costs,
    )
