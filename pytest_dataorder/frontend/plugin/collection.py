"""Expands a test that is marked `resume_matrix` into one item per cell, that is, per layout of ranks and workers."""

from __future__ import annotations

import pytest

from ...engine.parsing import parse_options
from ...errors import UsageError
from .flags import FLAGS
from .marking import CELL, MARK, Selection


def add_cells(metafunc: pytest.Metafunc) -> None:
    """Parametrizes the test with the cells of all its marks. Bad options are a collection error."""
    selections = []
    for mark in reversed(list(metafunc.definition.iter_markers(MARK))):
        try:
            selections += _selections(mark, metafunc.config.stash[FLAGS].search)
        except UsageError as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {MARK}: {error}") from None
    metafunc.fixturenames.append(CELL)
    metafunc.parametrize(CELL, [pytest.param(selection, id=name) for name, selection in selections])


def _selections(mark: pytest.Mark, search: int | None) -> list[tuple[str, Selection]]:
    """Returns the id and the `Selection` of each item that a mark asks for: its cells, and perhaps a search.

    `search` is the value of `--dataorder-search`, which overrides the mark's own.
    """
    if mark.args:
        raise UsageError(f"options are keywords, such as ranks=2, and {mark.args[0]!r} has no name")
    keywords = dict(mark.kwargs)
    options = parse_options(keywords)
    if not options.ranks or not options.workers:
        # pytest would skip a test with no parameters. This item fails when it runs.
        return [("empty", Selection(keywords))]
    selections = []
    if options.wanted:
        selections = [(cell.id, Selection({**keywords, **cell.layout})) for cell in options.cells()]
    scenarios = options.search if search is None else search
    if scenarios and not options.cuts:
        selections.append(("search", Selection(keywords, scenarios)))
    return selections
