"""Computes the coordinates of the SVG plots that `report.html` draws.

`layout` plots each batch of a rank at the height where the uninterrupted run (the reference) has it. A correct stream
is the diagonal. A repeat drops below it, a skip jumps above it, and a wrong epoch lies a whole band away.

`chart` plots one quantity of training over the batches, in both the reference and the resumed run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

SIZE = 260  # The side of the square in which the reference is drawn.
LANE = 18  # The height of the strip below that square, for batches that the reference does not have.
_MOST_LABELS = 6

MEANINGS = {
    "same": "the right batch",
    "earlier": "an earlier batch",
    "later": "a later batch",
    "epoch": "another epoch's batch",
    "values": "other values",
    "foreign": "an unknown batch",
    "missing": "missing",
}


@dataclass(frozen=True)
class Line:
    x1: float
    y1: float
    x2: float
    y2: float
    kind: str  # The CSS classes in report.html.
    title: str = ""


@dataclass(frozen=True)
class Plot:
    """What is drawn for one rank's stream of batches."""

    lines: list[Line]
    epochs: list[tuple[int, float, float]]  # The labels: an epoch's number, and the x and y of its middle.
    cut: float | None  # The x of the checkpoint, if the run resumed from one.


def relations(traces: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the keys of `MEANINGS` that these traces use, for their legend."""
    used = {span["relation"] for trace in traces for span in trace["spans"]}
    return [relation for relation in MEANINGS if relation in used]


def layout(trace: Mapping[str, Any]) -> Plot:
    """Lays out the plot of a `Trace` that is given as a dict."""
    edges = [0, *accumulate(trace["epoch_sizes"])]
    total = max(1, edges[-1])
    longest = max([total, *(span["start"] + span["length"] for span in trace["spans"])])

    def x(position: float) -> float:
        return round(SIZE * position / longest, 1)

    def y(position: float) -> float:
        return round(SIZE - SIZE * position / total, 1)

    stride = -(-len(edges) // (_MOST_LABELS + 1))  # This division rounds up.
    lines = [Line(x(edge), 0, x(edge), SIZE, "grid") for edge in edges[::stride]]
    lines += [Line(0, y(edge), SIZE, y(edge), "grid") for edge in edges[::stride]]
    lines.append(Line(0, SIZE, x(total), 0, "reference"))
    reached = trace["cut"] or 0
    for span in trace["spans"]:
        start, length = span["start"], span["length"]
        source = span["source"]  # Where the reference has the span's first batch.
        kind = span["relation"]
        title = f"batches {start} to {start + length - 1}: {MEANINGS[kind]}"
        if source is None:
            lines.append(Line(x(start), SIZE + LANE / 2, x(start + length), SIZE + LANE / 2, kind, title))
        else:
            if source != reached:
                lines.append(Line(x(start), y(reached), x(start), y(source), f"jump {kind}"))
            reached = min(total, source + length)
            lines.append(Line(x(start), y(source), x(start + length), y(reached), kind, title))
    epoch_labels = []
    for epoch in range(0, len(edges) - 1, stride):
        middle = (edges[epoch] + edges[epoch + 1]) / 2
        epoch_labels.append((epoch, x(middle), y(middle)))
    checkpoint_x = None if trace["cut"] is None else x(trace["cut"])
    return Plot(lines, epoch_labels, checkpoint_x)


WIDTH, HEIGHT = 360, 160  # The size of a `Chart`.


@dataclass(frozen=True)
class Chart:
    """What is drawn for one quantity of training. The y axis runs from `low` to `high`, and x up to `batches`."""

    reference: str  # This and `resumed` are the `points` of an SVG polyline.
    resumed: str
    cut: float  # The x of the checkpoint.
    low: float
    high: float
    batches: int


def chart(curve: Mapping[str, Any]) -> Chart:
    """Lays out the chart of a `Curve` that is given as a dict."""
    points = [*curve["reference"], *curve["resumed"]] or [(0, 0)]
    batches = max(1, *(batch for batch, _ in points))
    low = min(0, *(value for _, value in points))
    high = max(value for _, value in points)

    def polyline(run: str) -> str:
        coordinates = []
        for batch, value in curve[run]:
            x = WIDTH * batch / batches
            y = HEIGHT * (high - value) / (high - low or 1)
            coordinates.append(f"{x:.1f},{y:.1f}")
        return " ".join(coordinates)

    checkpoint_x = round(WIDTH * curve["cut"] / batches, 1)
    return Chart(polyline("reference"), polyline("resumed"), checkpoint_x, low, high, batches)
