"""Reads and writes the file that holds the order locks of one test module, for the `lock` check.

docs/reference.md describes the format.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
from pathlib import Path
from typing import Any

from ..records.lock import LockedEpoch, LockedOrder
from ..records.options import REAL, GpuChoice
from .files import write_atomically

FORMAT = 1
_MARKS_PER_LINE = 8


class Unreadable(Exception):
    """The lock file is damaged, or comes from a newer release."""


def path_beside(test_file: Path) -> Path:
    return test_file.with_suffix(".dataorder.lock")


def read(path: Path) -> dict[str, LockedOrder]:
    """Returns the locked order of each cell, by name. A missing file has none."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if _expect(content["format"], int) > FORMAT:
            raise Unreadable(
                f"{path} has format {content['format']}, and this release reads {FORMAT}: upgrade pytest-dataorder"
            )
        if content["format"] != FORMAT:
            raise ValueError(f"there is no format {content['format']}")
        return {name: _lock_from_json(entry) for name, entry in content["cells"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Unreadable(
            f"{path} is damaged ({type(error).__name__}: {error}): "
            "restore it from version control, or delete it and lock anew"
        ) from None


def store(path: Path, name: str, lock: LockedOrder) -> None:
    """Adds or replaces the lock of one cell, and keeps those of the others."""
    # xdist workers take turns by locking the folder, since the file itself gets replaced.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        locks = {**read(path), name: lock}
        cells = {cell: _lock_to_json(order) for cell, order in sorted(locks.items())}
        write_atomically(path, json.dumps({"format": FORMAT, "cells": cells}, indent=1) + "\n")
    finally:
        os.close(folder)


def _lock_to_json(lock: LockedOrder) -> dict[str, Any]:
    entry: dict[str, Any] = {"by": lock.by}
    if lock.gpu:
        entry["gpu"] = lock.gpu
    entry["versions"] = dict(lock.versions)
    entry["epochs"] = [_epoch_to_json(epoch) for epoch in lock.epochs]
    return entry


def _epoch_to_json(epoch: LockedEpoch) -> dict[str, Any]:
    line_starts = range(0, len(epoch.marks), _MARKS_PER_LINE)
    lines = [" ".join(epoch.marks[start : start + _MARKS_PER_LINE]) for start in line_starts]
    return {"batches": epoch.batches, "steps_per_mark": epoch.steps_per_mark, "marks": lines}


def _lock_from_json(entry: Any) -> LockedOrder:
    epochs = tuple(_epoch_from_json(epoch) for epoch in _expect(entry["epochs"], list))
    if not epochs or entry["by"] not in ("ids", "batches"):
        raise ValueError("an entry needs epochs, and by: ids or batches")
    gpu: GpuChoice = REAL if entry.get("gpu") == REAL else _expect(entry.get("gpu", False), bool)
    return LockedOrder(entry["by"], epochs, _expect(entry["versions"], dict), gpu)


def _epoch_from_json(entry: Any) -> LockedEpoch:
    epoch = LockedEpoch(
        batches=_expect(entry["batches"], int),
        steps_per_mark=_expect(entry["steps_per_mark"], int),
        marks=tuple(" ".join(entry["marks"]).split()),
    )
    # There is one mark for each `steps_per_mark` batches, rounded up.
    if epoch.steps_per_mark < 1 or len(epoch.marks) != -(-epoch.batches // epoch.steps_per_mark):
        raise ValueError(f"{len(epoch.marks)} marks do not cover {epoch.batches} batches")
    if not all(re.fullmatch("[0-9a-f]{8}", mark) for mark in epoch.marks):
        raise ValueError("a mark is not 8 hex digits")
    return epoch


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value
