"""A failing cell, as the terminal tells it."""

import textwrap
from collections.abc import Callable

from ..records.report import CellReport, alike
from ..records.results import Result, Symptom
from ..records.words import listed
from .timeline import timeline

_WIDTH = 160


def explain(cell: CellReport, rerun: Callable[[str], str] | None = None) -> str:
    """`rerun` gives the command that runs one check again."""
    blocks = []
    for name, *others in alike(cell.results):
        lines = _failure(name, cell.results[name])
        if others:
            lines.append(f"  also   {listed(others, 12)} {'fails' if len(others) == 1 else 'fail'} the same way")
        if rerun:
            lines.append(f"  rerun  {rerun(name)}")
        blocks.append("\n".join(lines))
    if cell.kept:
        blocks.append(f"checkpoints and histories are kept in {cell.kept}")
    return printable("\n\n".join(blocks))


def printable(text: str) -> str:
    return text.translate(_CONTROL)


def _failure(name: str, result: Result) -> list[str]:
    lines = [f"{name}: {result.headline}  [{result.symptom or result.status}]", ""]
    if result.traces:
        lines += [*(f"  {line}" for line in timeline(result.traces, result.epoch or 0)), ""]
    lines += [f"  {line}" for line in result.details]
    for cause in result.causes:
        lines += textwrap.wrap(
            cause,
            _WIDTH,
            initial_indent="  cause  ",
            subsequent_indent=" " * 9,
            break_long_words=False,
            break_on_hyphens=False,
        )
    if result.symptom in FIXES:
        lines.append(f"  fix    usually: {FIXES[result.symptom]}")
    return lines


# An error message or a field name must not be able to steer the terminal.
_CONTROL = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


FIXES: dict[Symptom, str] = {
    "hash-seed": "sort the set, or use a stable hash such as zlib.crc32",
    "save-disturbs": "make saving read-only: no draws, no reseeding and no new iterator",
    "uneven": "pad or drop the tail to a multiple of the number of ranks",
}
