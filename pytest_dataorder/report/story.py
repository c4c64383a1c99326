"""What every report says, in this order: the result, what was run, each failure once, and the warnings.

`terminal.py` and `documents.py` only lay these parts out. The parts are made from cells as dicts, because that is how
xdist sends them between processes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..checks import CHECKS
from ..records.results import Span, Trace
from ..records.symptoms import WORDINGS
from ..records.words import count, listed, sentence
from . import grid
from .grid import CellDict
from .timeline import timeline

Spelling = Callable[[str], str]  # rewrites the option names in a message; see spelling.py

_LONGEST_REASON = 70
_DEVICES = {"cpu": "CPU", "simulated gpu": "simulated GPU", "gpu": "GPU"}
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


# The result


def result_line(cells: Sequence[CellDict]) -> str:
    """Counts the checks by their status, as in "1 failed, 1 warning, 4 passed"."""
    statuses = Counter(grid.status(result, cell) for cell in cells for result in cell["results"].values())
    amounts = [f"{statuses[status]:,} {status}" for status in grid.FAILING if statuses[status]]
    if distinct_warnings := warnings(cells):
        amounts.append(count(len(distinct_warnings), "warning"))
    if expected := statuses["known"] + statuses["xfailed"]:
        amounts.append(count(expected, "expected failure"))
    return ", ".join([*amounts, f"{statuses['passed']:,} passed"])


def has_failed(cell: CellDict) -> bool:
    return any(grid.status(result, cell) in grid.FAILING for result in cell["results"].values())


def outcome(cells: Sequence[CellDict]) -> str:
    """Counts the tests and then their checks, as in "1 of 4 tests failed. Checks: 2 failed, 30 passed"."""
    if not cells:
        return "No test was checked"
    failing = sum(map(has_failed, cells))
    if len(cells) == 1:
        tests = "The test failed" if failing else "No failure"
    elif failing:
        tests = f"{failing:,} of {len(cells):,} tests failed"
    else:
        tests = f"No failure in {len(cells):,} tests"
    return f"{tests}. Checks: {result_line(cells)}"


# What was run


def what_was_run(cells: Sequence[CellDict]) -> str:
    """Describes one cell, or the cells of one test, as in "2 ranks, DDP, bf16, CPU; 24 steps in 3 epochs"."""
    jobs = [cell["job"] for cell in cells if cell["job"]]
    if not jobs:
        return "a search"
    machine = [_amounts((job["ranks"] for job in jobs), "rank")]
    if any(cell["workers"] for cell in cells):
        machine.append(_amounts((cell["workers"] for cell in cells), "worker"))
    machine += dict.fromkeys(job["strategy"] for job in jobs if job["strategy"] not in (None, "unwrapped"))
    machine += dict.fromkeys(_PRECISIONS.get(job["precision"], job["precision"]) for job in jobs if job["precision"])
    machine += dict.fromkeys(_DEVICES[job["device"]] for job in jobs)
    length = _amounts((job["steps"] for job in jobs), "step")
    if any(job["epochs"] > 1 for job in jobs):
        length += f" in {_amounts((job['epochs'] for job in jobs), 'epoch')}"
    parts = [", ".join(machine), length]
    if all(cell["driver"] == "script" for cell in cells):
        parts.append(_amounts((job["checkpoints"] for job in jobs), "checkpoint"))
    return "; ".join(parts)


def what_each_test_ran(cells: Sequence[CellDict]) -> list[str]:
    """Returns a line for each test, which covers all its numbers of ranks and workers. Equal lines are joined."""
    cells_by_test: dict[str, list[CellDict]] = {}
    for cell, name in zip(cells, grid.names(cells), strict=True):
        cells_by_test.setdefault(grid.without_layout(name, cell), []).append(cell)
    tests_by_text: dict[str, list[str]] = {}
    for test, its_cells in cells_by_test.items():
        tests_by_text.setdefault(what_was_run(its_cells), []).append(test)
    return [f"{listed(tests, 2)}: {text}" for text, tests in tests_by_text.items()]


def _amounts(numbers: Iterable[int], noun: str) -> str:
    """Gives "2 ranks", or "1 to 4 ranks" if the numbers differ."""
    ordered = sorted(numbers)
    if ordered[0] == ordered[-1]:
        return count(ordered[0], noun)
    return f"{ordered[0]:,} to {count(ordered[-1], noun)}"


# Failures


class Part(NamedTuple):
    """One paragraph of a failure's explanation."""

    text: str
    label: str = ""  # such as "Cause"
    is_verbatim: bool = False  # it is a traceback, a drawing or the user's values, so it is never wrapped or respelt


@dataclass
class Failure:
    """One thing that went wrong, however many checks and numbers of ranks have shown it."""

    cell: CellDict
    check: str
    cell_names: list[str]  # the first is that of `cell`
    places: list[tuple[int, str]] = field(default_factory=list)  # each cell's index and check that shows the failure

    @property
    def result(self) -> CellDict:
        result: CellDict = self.cell["results"][self.check]
        return result

    @property
    def status(self) -> str:
        return grid.status(self.result, self.cell)

    @property
    def mark(self) -> str:
        return grid.WORDS[self.status].upper()

    @property
    def tag(self) -> str:
        """The check and the symptom, by which the manual and `known=` name the failure."""
        return ": ".join(filter(None, [self.check, self.result["symptom"]]))

    @property
    def title(self) -> str:
        title = title_of(self.check, self.result)
        if self._has_a_short_reason:
            return f"{title}: {self.result['headline']}"
        return f"{title}, {self.result['extent']}" if self.result["extent"] else title

    @property
    def _has_a_short_reason(self) -> bool:
        """Why there is no verdict fits into the title."""
        return self.result["status"] == "inconclusive" and len(self.result["headline"]) <= _LONGEST_REASON

    def parts(self, spelt: Spelling, *, with_timeline: bool = True) -> list[Part]:
        result = self.result
        parts = [] if self._has_a_short_reason else [Part(sentence(spelt(result["headline"])))]
        if result["traces"] and with_timeline:
            drawing = timeline([_as_a_trace(trace) for trace in result["traces"]], result["epoch"] or 0)
            parts.append(Part("\n".join(["", *drawing, ""]), is_verbatim=True))
        for line in (*result["first_difference"], *result["details"]):
            if line.startswith(" "):
                parts.append(Part(line, is_verbatim=True))
            else:
                parts.append(Part(sentence(spelt(line))))
        parts += [Part(sentence(spelt(cause)), "Cause") for cause in result["causes"]]
        parts += [Part(sentence(spelt(fix)), "Fix") for fix in result["fixes"]]
        same_way = [name for name, other in self.cell["results"].items() if other["same_as"] == self.check]
        if same_way:
            checks = f"{listed(same_way, 12)} {'check finds' if len(same_way) == 1 else 'checks find'}"
            parts.append(Part(f"The {checks} the same.", "Also"))
        if other_cells := self.cell_names[1:]:
            parts.append(Part(f"The same happens in {listed(other_cells, 4)}.", "Also"))
        return parts


def title_of(check: str, result: CellDict) -> str:
    """Says in a few words what kind of failure this is."""
    if result["status"] == "inconclusive":
        return "No verdict"
    if result["symptom"] is None:
        return "A check that is expected to fail passes"
    when = ""
    if result["cut"]:
        when = CHECKS[check].interruption if check in CHECKS else "after a resume"
    return WORDINGS[result["symptom"]].title.format(when=when).strip()


def failures(cells: Sequence[CellDict]) -> list[Failure]:
    """Returns each failure once, with the expected ones last.

    The cells of one test share a failure if a check has the same symptom and the same causes in each.
    """
    found: dict[object, Failure] = {}
    for index, (cell, name) in enumerate(zip(cells, grid.names(cells), strict=True)):
        for check, result in cell["results"].items():
            if result["status"] in ("passed", "skipped"):
                continue
            first_check = result["same_as"] or check
            first = cell["results"][first_check]
            gist = first["causes"] if first["traces"] else first["headline"]
            key = grid.without_layout(name, cell), first_check, grid.status(first, cell), first["symptom"], str(gist)
            failure = found.setdefault(key, Failure(cell, first_check, []))
            failure.places.append((index, check))
            if name not in failure.cell_names:
                failure.cell_names.append(name)
    return sorted(found.values(), key=lambda failure: failure.status in ("known", "xfailed"))


def _as_a_trace(trace: CellDict) -> Trace:
    spans = tuple(Span(**span) for span in trace["spans"])
    return Trace(trace["rank"], tuple(trace["epoch_sizes"]), trace["cut"], spans)


# Warnings


def warnings(cells: Sequence[CellDict]) -> dict[str, str]:
    """Maps the text of each distinct warning to a short listing of the cells that have it."""
    names_by_text: dict[str, list[str]] = {}
    for cell, name in zip(cells, grid.names(cells), strict=True):
        for text in cell["notes"]:
            names_by_text.setdefault(text, []).append(name)
    return {text: listed(dict.fromkeys(cell_names), 2) for text, cell_names in names_by_text.items()}
