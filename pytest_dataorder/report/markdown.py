"""Renders the report as Markdown, for the summary page of a CI job. `documents.py` writes it to a file."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from . import costs, grid
from .terminal import printable

_MOST_CHARACTERS = 900_000  # GitHub shows no summary above 1 MiB


def as_markdown(cells: Sequence[grid.CellDict], versions: Mapping[str, str], spelt: Callable[[str], str]) -> str:
    """Returns the summary table, followed by each cell's costs, failures and warnings."""
    checks = grid.columns(cells)
    names = grid.names(cells)
    blocks = ["## Data order after a restart"]
    if not cells:
        return f"{blocks[0]}\n\nNo test was checked.\n"
    rows = [["", *checks], ["---"] * (1 + len(checks))]
    for cell, name in zip(cells, names, strict=True):
        rows.append([_escaped(name), *(_word(cell, check) for check in checks)])
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    for cell, name in zip(cells, names, strict=True):
        blocks += [f"### {_escaped(name)}", _fenced(map(spelt, costs.lines(cell)))]
        blocks += [_fenced([spelt(text)]) for text in _failures(cell)]
        if cell["notes"]:
            blocks.append(_fenced(f"* {spelt(note)}" for note in cell["notes"]))
    blocks.append(_escaped(", ".join(f"{name} {version}" for name, version in versions.items())))
    # Drop blocks from the end until the report fits. The heading and the table always stay.
    while sum(len(block.encode(errors="replace")) for block in blocks) > _MOST_CHARACTERS and len(blocks) > 3:
        blocks[-2:] = ["The rest is left out; the HTML report has it all."]
    return "\n\n".join(blocks) + "\n"


def _word(cell: grid.CellDict, check: str) -> str:
    """Returns the table's entry for one check, in bold if it failed or was inconclusive."""
    result = cell["results"].get(check)
    if result is None:
        return ""
    word = grid.word(result, cell).replace("*", "\\*")
    return f"**{word}**" if result["status"] in ("failed", "inconclusive") else word


def _failures(cell: grid.CellDict) -> list[str]:
    """Returns the messages of the checks that neither passed nor were skipped. Checks with equal text share one."""
    checks_by_text: dict[str, list[str]] = {}
    for check, result in cell["results"].items():
        if result["status"] not in ("passed", "skipped"):
            headline, *details = result["message"].splitlines() or [""]
            lines = [f"{headline}  [{result['symptom'] or result['status']}]", *(f"  {line}" for line in details)]
            checks_by_text.setdefault("\n".join(lines), []).append(check)
    return [f"{', '.join(checks)}: {text}" for text, checks in checks_by_text.items()]


def _escaped(text: str) -> str:
    """Puts text on one line and escapes all ASCII punctuation, so that Markdown gives none of it a meaning."""
    one_line = " ".join(printable(text).split())
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", one_line)


def _fenced(lines: Iterable[str]) -> str:
    """Puts lines in a code block whose fence is longer than any run of backticks in them."""
    text = printable("\n".join(lines))
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{text}\n{fence}"
