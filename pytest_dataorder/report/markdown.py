"""The report in Markdown, for the summary page of a CI job."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from . import costs, grid
from .terminal import printable

_MOST_CHARACTERS = 900_000  # GitHub shows no summary above 1 MiB


def as_markdown(cells: Sequence[grid.CellDict], versions: Mapping[str, str], spelt: Callable[[str], str]) -> str:
    checks, names = grid.columns(cells), grid.names(cells)
    blocks = ["## Data order after a restart"]
    if not cells:
        return f"{blocks[0]}\n\nNo test was checked.\n"
    rows = [["", *checks], ["---"] * (1 + len(checks))]
    for cell, name in zip(cells, names, strict=True):
        rows.append([_literal(name), *(_word(cell, check) for check in checks)])
    blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    for cell, name in zip(cells, names, strict=True):
        blocks += [f"### {_literal(name)}", _fenced(map(spelt, costs.lines(cell)))]
        blocks += [_fenced([spelt(text)]) for text in _failures(cell)]
        blocks += [_fenced(f"* {spelt(note)}" for note in cell["notes"])] if cell["notes"] else []
    blocks.append(_literal(", ".join(f"{name} {version}" for name, version in versions.items())))
    while sum(len(block.encode(errors="replace")) for block in blocks) > _MOST_CHARACTERS and len(blocks) > 3:
        blocks[-2:] = ["The rest is left out; the HTML report has it all."]
    return "\n\n".join(blocks) + "\n"


def _word(cell: grid.CellDict, check: str) -> str:
    if (result := cell["results"].get(check)) is None:
        return ""
    word = grid.word(result, cell).replace("*", "\\*")
    return f"**{word}**" if result["status"] in ("failed", "inconclusive") else word


def _failures(cell: grid.CellDict) -> list[str]:
    """Checks that say the same are told once."""
    tellers: dict[str, list[str]] = {}
    for check, result in cell["results"].items():
        if result["status"] not in ("passed", "skipped"):
            headline, *details = result["message"].splitlines() or [""]
            lines = [f"{headline}  [{result['symptom'] or result['status']}]", *(f"  {line}" for line in details)]
            tellers.setdefault("\n".join(lines), []).append(check)
    return [f"{', '.join(checks)}: {text}" for text, checks in tellers.items()]


def _literal(text: str) -> str:
    """Any punctuation may be escaped, and then has no meaning."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(printable(text).split()))


def _fenced(lines: Iterable[str]) -> str:
    text = printable("\n".join(lines))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
