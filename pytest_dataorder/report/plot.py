"""The geometry of a plot: each batch of a stream, at the height where the reference has it.

A right stream is the diagonal. A repeat drops below it, a skip jumps above it, and a wrong
epoch lies a whole band away.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

SIZE = 260  # of the square in which the reference is drawn
LANE = 18  # below it, for batches that the reference does not have
_MOST_LABELS = 6

MEANINGS = {
    "same": "as in the reference",
    "earlier": "behind the reference",
    "later": "ahead of the reference",
    "epoch": "another epoch's batch",
    "values": "other values",
    "foreign": "not in the reference",
    "missing": "never came",
}


@dataclass(frozen=True)
class Line:
    x1: float
    y1: float
    x2: float
    y2: float
    kind: str
    title: str = ""


@dataclass(frozen=True)
class Plot:
    lines: list[Line]
    epochs: list[tuple[int, float, float]]  # number, and its middle along x and y
    cut: float | None


def layout(trace: Mapping[str, Any]) -> Plot:
    edges = [0, *accumulate(trace["epoch_sizes"])]
    total = max(1, edges[-1])
    longest = max([total, *(span["start"] + span["length"] for span in trace["spans"])])

    def x(position: float) -> float:
        return round(SIZE * position / longest, 1)

    def y(position: float) -> float:
        return round(SIZE - SIZE * position / total, 1)

    stride = -(-len(edges) // (_MOST_LABELS + 1))
    lines = [Line(x(edge), 0, x(edge), SIZE, "grid") for edge in edges[::stride]]
    lines += [Line(0, y(edge), SIZE, y(edge), "grid") for edge in edges[::stride]]
    lines.append(Line(0, SIZE, x(total), 0, "reference"))
    reached = trace["cut"] or 0
    for span in trace["spans"]:
        start, length, source, kind = span["start"], span["length"], span["source"], span["relation"]
        title = f"batches {start} to {start + length - 1}: {MEANINGS[kind]}"
        if source is None:
            lines.append(Line(x(start), SIZE + LANE / 2, x(start + length), SIZE + LANE / 2, kind, title))
        else:
            if source != reached:
                lines.append(Line(x(start), y(reached), x(start), y(source), f"jump {kind}"))
            reached = min(total, source + length)
            lines.append(Line(x(start), y(source), x(start + length), y(reached), kind, title))
    middles = [(index, (edges[index] + edges[index + 1]) / 2) for index in range(0, len(edges) - 1, stride)]
    return Plot(
        lines, [(index, x(at), y(at)) for index, at in middles], None if trace["cut"] is None else x(trace["cut"])
    )


WIDTH, HEIGHT = 360, 160  # of a curve's plot


@dataclass(frozen=True)
class Chart:
    reference: str  # the points of a polyline
    resumed: str
    cut: float
    low: float
    high: float
    batches: int


def chart(curve: Mapping[str, Any]) -> Chart:
    points = [*curve["reference"], *curve["resumed"]] or [(0, 0)]
    batches = max(1, *(at for at, _ in points))
    low, high = min(0, *(value for _, value in points)), max(value for _, value in points)

    def line(run: str) -> str:
        scaled = ((WIDTH * at / batches, HEIGHT * (high - value) / (high - low or 1)) for at, value in curve[run])
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in scaled)

    return Chart(line("reference"), line("resumed"), round(WIDTH * curve["cut"] / batches, 1), low, high, batches)
