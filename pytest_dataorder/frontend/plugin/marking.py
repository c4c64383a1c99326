"""The mark's name, and what a marked item carries."""

from __future__ import annotations

from typing import Any, NamedTuple

import pytest

MARK = "resume_matrix"
MARK_HELP = f"{MARK}(**options): check that the loader gives the same data after a checkpoint and resume"
CELL = "_dataorder_cell"
CELLS = pytest.StashKey[list[dict[str, Any]]]()
FOREIGN_PATCHES = pytest.StashKey[dict[int, object]]()  # by id: those that no test of the user's has made


class Selection(NamedTuple):
    """The part of a mark that one item checks."""

    keywords: dict[str, Any]
    search: int = 0  # an item is either a cell or a search

    def __repr__(self) -> str:
        return "<cell>"


def selection_of(item: pytest.Item) -> Selection | None:
    return item.callspec.params.get(CELL) if hasattr(item, "callspec") else None


def checks_a_job(item: pytest.Item) -> bool:
    return not {"job", "check_resume"}.isdisjoint(getattr(item, "fixturenames", ()))
