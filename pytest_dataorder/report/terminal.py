"""Lays the parts of `story.py` out as plain text, for the command, for pytest and for the Markdown report.

Each sentence begins a line. It is wrapped only if the width of the terminal is known, so a log stays easy to search.
"""

import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..engine.status import Status
from ..records.report import CellReport
from ..records.words import count, listed, sentence
from . import grid, story
from .grid import CellDict
from .spelling import unchanged
from .story import Failure, Part, Spelling
from .topics import topics

_TAG_COLUMN = 100  # a failure's check and symptom end here, if there is room
_LABEL_WIDTH = 7
_KEPT = "The checkpoints and histories are kept in {}"
_BETWEEN_SENTENCES = re.compile(r"(?<=[^.]\.) (?=[A-Z])")
# An error message or a field name must not be able to steer the terminal.
_CONTROL = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


@dataclass(frozen=True)
class Layout:
    """How text is set. Its methods return blocks of lines, which `joined` puts together."""

    spelt: Spelling = unchanged
    width: int | None = None  # of the terminal

    def title(self, failure: Failure) -> str:
        title = f"{failure.mark}  {self.spelt(failure.title)}"
        column = min(self.width or _TAG_COLUMN, _TAG_COLUMN) - len(failure.tag) - 3
        return f"{title:<{column}}   {failure.tag}"

    def explanation(self, failure: Failure, *more: Part) -> list[str]:
        lines: list[str] = []
        has_labels = False
        for part in (*failure.parts(self.spelt), *more):
            if part.label and not has_labels and lines and lines[-1]:
                lines.append("")
            has_labels |= bool(part.label)
            label = f"{part.label}:".ljust(_LABEL_WIDTH) if part.label else ""
            if part.is_verbatim:
                lines += [f"  {label}{line}".rstrip() for line in part.text.split("\n")]
            else:
                lines += self.paragraph(f"  {label}", part.text)
        return lines

    def failure(self, failure: Failure, *more: Part) -> list[str]:
        explanation = self.explanation(failure, *more)
        return [self.title(failure), "", *explanation] if explanation else [self.title(failure)]

    def warnings(self, cells: Sequence[CellDict]) -> list[str]:
        """Names the cells that have each warning, if there are several cells."""
        lines = []
        for text, cell_names in story.warnings(cells).items():
            where = f"\nThis applies to {cell_names}." if len(cells) > 1 else ""
            lines += self.paragraph("WARN  ", self.spelt(text) + where)
        return lines

    def topics(self, cells: Sequence[CellDict]) -> list[list[str]]:
        """Returns a block for each cell that has topics. Cells with equal lines share one."""
        names_by_lines: dict[tuple[str, ...], list[str]] = {}
        for cell, name in zip(cells, grid.names(cells), strict=True):
            lines = [f"{topic.name:<9} {topic.mark:<5} {self.spelt(topic.text)}" for topic in topics(cell)]
            if cell["kept"]:
                lines.append(_KEPT.format(cell["kept"]))
            if lines:
                names_by_lines.setdefault(tuple(lines), []).append(name)
        if len(cells) == 1:
            return [list(lines) for lines in names_by_lines]
        return [[listed(names, 2), *lines] for lines, names in names_by_lines.items()]

    def paragraph(self, prefix: str, text: str) -> list[str]:
        """Sets the text after `prefix`, with its further lines indented as far."""
        lines = []
        for line in _BETWEEN_SENTENCES.sub("\n", text).split("\n"):
            if self.width is None:
                lines.append(line)
                continue
            room = max(20, self.width - len(prefix))
            lines += textwrap.wrap(line, room, break_long_words=False, break_on_hyphens=False) or [""]
        return [prefix + lines[0], *(" " * len(prefix) + line for line in lines[1:])]


def for_the_command(cells: Sequence[CellDict], layout: Layout) -> str:
    """Returns all that the command prints but for its last line, which is the result."""
    blocks = [story.what_each_test_ran(cells)]
    if len(cells) > 1:
        blocks.append(grid.grid(cells) + grid.legend(cells))
    for failure in story.failures(cells):
        where = [Part(failure.cell_names[0], "In", is_verbatim=True)] if len(cells) > 1 else []
        blocks.append(layout.failure(failure, *where))
    blocks += [layout.warnings(cells), *layout.topics(cells)]
    passing = [name for name, result in cells[0]["results"].items() if result["status"] == "passed"]
    if len(cells) == 1 and passing:  # several cells have the grid
        return joined([*blocks, [f"Checks that passed: {', '.join(passing)}"]])
    return joined(blocks) + "\n"


def for_pytests_summary(cells: Sequence[CellDict], shown: Sequence[CellDict], layout: Layout) -> str:
    """Only the `shown` cells get a row. A failure gets its title alone, since pytest has printed the rest above."""
    blocks = [[story.outcome(cells)]]
    if shown:
        blocks += [story.what_each_test_ran(shown), grid.grid(shown) + grid.legend(shown)]
    titles = []
    for failure in story.failures(cells):
        titles += [layout.title(failure), f"{' ' * len(failure.mark)}  in {listed(failure.cell_names, 2)}"]
    return joined([*blocks, titles, layout.warnings(cells), *layout.topics(shown)])


def explain(reports: Sequence[CellReport], rerun: Callable[[str], str] | None = None, width: int | None = None) -> str:
    """Returns the message of a failed test. `rerun` takes a check, and returns the command that runs it again."""
    cells = [report.to_dict() for report in reports]
    blocks = []
    for failure in story.failures(cells):
        more = [Part(grid.label(failure.cell), "In", is_verbatim=True)] if len(cells) > 1 else []
        if rerun:
            more.append(Part(rerun(failure.check), "Rerun", is_verbatim=True))
        if failure.status != "known":
            blocks.append(Layout(width=width).failure(failure, *more))
    kept = [_KEPT.format(report.kept) for report in reports if report.kept]
    return joined([*blocks, kept])


def after_an_interrupt(status: Status, layout: Layout) -> str:
    """Says what is known of a cell that was stopped with Ctrl-C before it had its verdicts."""
    lines = [f"Interrupted after {count(status.runs_done, 'run')}, while {status.phase}."]
    if passing := [name for name, result in status.unconfirmed.items() if result.status == "passed"]:
        lines.append(f"So far there is no difference in {listed(passing, 12)}.")
    for name, result in status.unconfirmed.items():
        if not result.ok:
            lines.append(f"The {name} check has found this, which is not confirmed yet:")
            lines += layout.paragraph("  ", sentence(layout.spelt(result.headline)))
    return joined([lines])


def width_of_stdout() -> int | None:
    """Returns the width of the terminal, or the value of `COLUMNS`. It is None for a pipe or a file."""
    return shutil.get_terminal_size(fallback=(0, 0)).columns or None


def joined(blocks: Sequence[Sequence[str]]) -> str:
    return printable("\n\n".join("\n".join(lines) for lines in blocks if lines))


def printable(text: str) -> str:
    """Escapes all control characters except newlines and tabs."""
    return text.translate(_CONTROL)
