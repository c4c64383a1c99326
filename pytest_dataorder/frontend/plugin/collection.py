"""One test item per cell."""

from __future__ import annotations

import pytest

from ...engine.parsing import parse_options
from ...errors import UsageError
from .flags import FLAGS
from .marking import CELL, MARK, Selection


def add_cells(metafunc: pytest.Metafunc) -> None:
    selections = []
    for mark in reversed(list(metafunc.definition.iter_markers(MARK))):
        try:
            selections += _selections(mark, metafunc.config.stash[FLAGS].search)
        except UsageError as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {MARK}: {error}") from None
    metafunc.fixturenames.append(CELL)
    metafunc.parametrize(CELL, [pytest.param(selection, id=name) for name, selection in selections])


def _selections(mark: pytest.Mark, search: int | None) -> list[tuple[str, Selection]]:
    if mark.args:
        raise UsageError(f"options are keywords, such as ranks=2, and {mark.args[0]!r} has no name")
    keywords = dict(mark.kwargs)
    options = parse_options(keywords)
    if not options.ranks or not options.workers:
        return [("empty", Selection(keywords))]  # fails when it runs, where pytest would skip it
    selections = [
        (cell.id, Selection({**keywords, **cell.layout})) for cell in (options.cells() if options.wanted else ())
    ]
    if (scenarios := options.search if search is None else search) and not options.cuts:
        selections.append(("search", Selection(keywords, scenarios)))
    return selections
