"""The mark's name, and the data that the plugin's modules keep on pytest's items and config.

Every pytest run loads this module, so it stays light.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import pytest

MARK = "resume_matrix"
MARK_HELP = f"{MARK}(**options): check that the loader gives the same data after a checkpoint and resume"
# The name of the hidden parameter that gives each marked item its `Selection`.
CELL = "_dataorder_cell"
# On an item: the results of the cells that it has checked, as dicts.
CELLS = pytest.StashKey[list[dict[str, Any]]]()
# On the config: the patches that the user's tests did not make, by id. See `misuse.py`.
FOREIGN_PATCHES = pytest.StashKey[dict[int, object]]()


class Selection(NamedTuple):
    """The part of a mark that one item checks."""

    keywords: dict[str, Any]
    search: int = 0  # The number of scenarios to try if the item is a search, and 0 if it is a cell.

    def __repr__(self) -> str:
        return "<cell>"


def selection_of(item: pytest.Item) -> Selection | None:
    """Returns the cell or search that the item checks, or None if it was not generated from a mark."""
    if not hasattr(item, "callspec"):
        return None
    selection: Selection | None = item.callspec.params.get(CELL)
    return selection


def checks_a_job(item: pytest.Item) -> bool:
    """True if the test uses the `job` or the `check_resume` fixture, directly or through another fixture."""
    fixtures = getattr(item, "fixturenames", ())
    return "job" in fixtures or "check_resume" in fixtures
