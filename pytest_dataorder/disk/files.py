"""Writing files that users keep."""

import os
from pathlib import Path

from ..errors import UsageError


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, and a failed write loses nothing."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def refuse_unwritable(path: Path) -> None:
    """Now, and not after an hour of tests."""
    if path.suffix.lower() not in (".json", ".html", ".md"):
        raise UsageError(f"the report {path} has to end in .json, .html or .md")
    folder = next(parent for parent in path.parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        problem = "it is a folder" if path.is_dir() else f"{folder} is not a writable folder"
        raise UsageError(f"cannot write the report {path}: {problem}")
