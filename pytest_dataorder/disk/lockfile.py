"""The file that holds the order locks of one test module. docs/lock.md describes the format."""

from __future__ import annotations

import fcntl
import json
import os
import re
from pathlib import Path
from typing import Any

from ..records.lock import LockedEpoch, LockedOrder
from .files import write_atomically

FORMAT = 1
_MARKS_PER_LINE = 8


class Unreadable(Exception):
    pass


def path_beside(test_file: Path) -> Path:
    return test_file.with_suffix(".dataorder.lock")


def read(path: Path) -> dict[str, LockedOrder]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if _expect(content["format"], int) > FORMAT:
            raise Unreadable(
                f"{path} has format {content['format']}, and this release reads {FORMAT}: upgrade pytest-dataorder"
            )
        if content["format"] != FORMAT:
            raise ValueError(f"there is no format {content['format']}")
        return {name: _lock(entry) for name, entry in content["cells"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Unreadable(
            f"{path} is damaged ({type(error).__name__}: {error}): "
            "restore it from version control, or delete it and lock anew"
        ) from None


def store(path: Path, name: str, lock: LockedOrder) -> None:
    # xdist workers take turns by locking the folder, since the file itself gets replaced.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        cells = {key: _entry(value) for key, value in sorted({**read(path), name: lock}.items())}
        write_atomically(path, json.dumps({"format": FORMAT, "cells": cells}, indent=1) + "\n")
    finally:
        os.close(folder)


def _entry(lock: LockedOrder) -> dict[str, Any]:
    epochs = [
        {
            "batches": epoch.batches,
            "steps_per_mark": epoch.steps_per_mark,
            "marks": [
                " ".join(epoch.marks[at : at + _MARKS_PER_LINE]) for at in range(0, len(epoch.marks), _MARKS_PER_LINE)
            ],
        }
        for epoch in lock.epochs
    ]
    return {"by": lock.by, **({"gpu": True} if lock.gpu else {}), "versions": dict(lock.versions), "epochs": epochs}


def _lock(entry: Any) -> LockedOrder:
    epochs = tuple(_epoch(epoch) for epoch in _expect(entry["epochs"], list))
    if not epochs or entry["by"] not in ("ids", "batches"):
        raise ValueError("an entry needs epochs, and by: ids or batches")
    return LockedOrder(entry["by"], epochs, _expect(entry["versions"], dict), _expect(entry.get("gpu", False), bool))


def _epoch(entry: Any) -> LockedEpoch:
    epoch = LockedEpoch(
        _expect(entry["batches"], int), _expect(entry["steps_per_mark"], int), tuple(" ".join(entry["marks"]).split())
    )
    if epoch.steps_per_mark < 1 or len(epoch.marks) != -(-epoch.batches // epoch.steps_per_mark):
        raise ValueError(f"{len(epoch.marks)} marks do not cover {epoch.batches} batches")
    if not all(re.fullmatch("[0-9a-f]{8}", mark) for mark in epoch.marks):
        raise ValueError("a mark is not 8 hex digits")
    return epoch


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value
